use super::*;

fn set(lab: &Lab, settings: &str, name: &str) -> Object {
    lab.object(&format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {{name: all, namespace: argocd}},
          spec: {{{settings}, template: {{metadata: {{name: '{name}'}}, spec: {{project: retail, source: {{path: base}}}}}}}}}}"
    ))
}

fn fleet() -> Lab {
    let mut lab = Lab::new(&[
        ("apps/Shop_EU/prod/config.yaml", "{image: {tag: '1.10'}, replicas: 3}"),
        ("apps/cart/prod/config.yaml", "[{image: {tag: a}}, {image: {tag: b}}]"),
        ("apps/old/prod/config.yaml", "image: {tag: old}"),
        ("apps/.hidden/x", ""),
        ("apps/README.md", ""),
    ]);
    lab.config.render.helm = "absent".into();
    lab
}

#[test]
fn a_list_makes_applications_beside_its_set() {
    let lab = fleet();
    let generators = "generators: [{list: {elements: [{env: dev, values: {tag: a}}, {env: prod, values: {tag: b}}],
        template: {metadata: {}, spec: {project: '', source: {path: '{{env}}'}}}},
        selector: {matchExpressions: [{key: env, operator: NotIn, values: [dev]}]}}]";
    let expected = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": "prod-b-{{ unknown }}", "namespace": "argocd"},
        "spec": {"project": "retail", "source": {"path": "prod"}},
    });
    assert_eq!(lab.render(&set(&lab, generators, "{{env}}-{{ values.tag }}-{{ unknown }}")), [Object::new(expected)]);
}

#[test]
fn git_directories_and_files_give_argo_cds_parameters() {
    let lab = fleet();
    let directories =
        "generators: [{git: {repoURL: 'REPO', directories: [{path: 'apps/*'}, {path: apps/old, exclude: true}]}}]";
    let made = lab.render(&set(&lab, directories, "{{path}} {{path[0]}} {{path.basenameNormalized}}"));
    assert_eq!(names(&made), ["apps/Shop_EU apps shop-eu", "apps/cart apps cart"]);

    let files =
        "generators: [{git: {repoURL: 'REPO', files: [{path: 'apps/*/config.yaml'}, {path: '*/old/*', exclude: true}]";
    let fast = set(
        &lab,
        &format!("{files}, values: {{at: '{{{{path[1]}}}}'}}}}}}]"),
        "{{values.at}} {{image.tag}} {{path.filename}}",
    );
    assert_eq!(names(&lab.render(&fast)), ["Shop_EU 1.10 config.yaml", "cart a config.yaml", "cart b config.yaml"]);
    assert_eq!(lab.inputs(&fast), ["apps/Shop_EU/prod/config.yaml", "apps/cart/prod/config.yaml"]);
    let go = set(
        &lab,
        &format!("goTemplate: true, {files}, pathParamPrefix: at}}}}]"),
        "{{ index .at.path.segments 1 | normalize }} {{.image.tag}}",
    );
    assert_eq!(names(&lab.render(&go)), ["shop-eu 1.10", "cart a", "cart b"]);
}

#[test]
fn a_matrix_fills_its_second_generator_from_its_first() {
    let lab = fleet();
    let generators = "goTemplate: true, generators: [{matrix: {generators: [{list: {elements: [{app: old}, {app: cart}]}},
        {git: {repoURL: 'REPO', files: [{path: 'apps/{{.app}}/*/config.yaml'}], values: {both: '{{.image.tag}}', outer: '{{.app}}'}}}]}}]";
    let made = lab.render(&set(&lab, generators, "{{.values.outer}}-{{.path.basename}}-{{.values.both}}"));
    assert_eq!(names(&made), ["old-prod-old", "cart-prod-a", "cart-prod-b"]);
}

#[test]
fn a_merge_overrides_by_key() {
    let lab = fleet();
    let generators = "generators: [{merge: {mergeKeys: [env], generators: [
        {list: {elements: [{env: dev, tag: a}, {env: prod, tag: a}]}}, {list: {elements: [{env: prod, tag: b}, {env: qa, tag: c}]}}]}}]";
    assert_eq!(names(&lab.render(&set(&lab, generators, "{{env}}-{{tag}}"))), ["dev-a", "prod-b"]);
}

#[test]
fn helm_evaluates_full_go_templates_and_the_patch() {
    if !tools::available(&["helm"]) {
        return;
    }
    let lab = Lab::new(&[]);
    let settings = r#"goTemplate: true, generators: [{list: {elements: [{env: Dev_1, files: []}, {env: prod, files: [a, b]}]}}],
        templatePatch: "spec:\n  project: other\n{{- with .files }}\n  source: {helm: {valueFiles: {{ toJson . }}}}\n{{- end }}""#;
    let made = lab.render(&set(
        &lab,
        settings,
        r#"{{ if eq $.env "prod" }}live{{ else }}{{ normalize .env | upper }}{{ end }}"#,
    ));
    assert_eq!(names(&made), ["DEV-1", "live"]);
    assert_eq!(
        made[1].at("/spec"),
        &json!({"project": "retail", "source": {"path": "base", "helm": {"valueFiles": ["a", "b"]}}})
    );
    lab.refuses(&set(&lab, settings, "{{ env \"HOME\" }}"), Code::UnsupportedSource, "not defined");
}

#[test]
fn generators_that_need_more_than_git_are_refused_by_name() {
    let lab = fleet();
    let generators = "generators: [{matrix: {generators: [{list: {elements: [{a: b}]}}, {clusters: {}}]}}]";
    lab.refuses(&set(&lab, generators, "x"), Code::UnsupportedSource, "`clusters` generator");
}
