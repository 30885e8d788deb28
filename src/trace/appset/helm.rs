//! Go templates, evaluated by helm through a chart made for the purpose.

use std::collections::{BTreeMap, BTreeSet};

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::model::{Code, Json, Refusal};
use crate::trace::failure::unsupported;
use crate::trace::read::scalar;
use crate::trace::{Job, Renderer, Tool, Tree};

const CHART: &str = "{apiVersion: v2, name: applicationset, version: 0.0.0}";

/// The templates are compiled with the chart, as `tpl` could not give them the parameters alone for their dot.
const MAIN: &str = r#"{{- define "normalize" }}
{{- regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}
{{- end }}
{{- $answers := list }}
{{- range $question := .Files.Get "questions.json" | fromJsonArray }}
{{- range $question.templates }}
{{- $answers = append $answers (include . $question.parameters) }}
{{- end }}
{{- end }}
{"apiVersion": "v1", "kind": "Answers", "answers": {{ toJson $answers }}}"#;

/// The filled text by its template.
pub type Answers = BTreeMap<String, String>;

pub fn evaluate(questions: &[(BTreeSet<String>, &Value)], renderer: &dyn Renderer) -> Result<Vec<Answers>, Refusal> {
    let texts: BTreeSet<_> = questions.iter().flat_map(|(texts, _)| texts).collect();
    let names: BTreeMap<_, _> =
        texts.into_iter().zip(0..).map(|(text, index)| (text, format!("field-{index}"))).collect();
    let asked = questions.iter().map(|(texts, parameters)| {
        json!({"parameters": parameters, "templates": texts.iter().map(|text| &names[text]).collect::<Vec<_>>()})
    });
    let define =
        |(text, name): (&&String, &String)| format!("{{{{ define \"{name}\" }}}}{}{{{{ end }}}}", with_includes(text));
    let files = [
        ("Chart.yaml", CHART.to_owned()),
        ("questions.json", Value::from_iter(asked).to_string()),
        ("templates/_fields.tpl", names.iter().map(define).collect()),
        ("templates/answers.yaml", MAIN.to_owned()),
    ];
    let files: Tree = files.into_iter().map(|(path, text)| (path.into(), text.into_bytes().into())).collect();
    let output = renderer.run(&Job::new(Tool::Helm, vec!["template".into(), ".".into()], files)).map_err(
        |refusal| match refusal.code {
            Code::RenderFailed => unsupported(format!("its Go template could not be evaluated: {}", refusal.reason)),
            _ => refusal,
        },
    )?;
    let objects = output.objects()?;
    let mut answers = objects.iter().flat_map(|object| object.items("/answers")).map(scalar);
    Ok(questions.iter().map(|(texts, _)| texts.iter().cloned().zip(answers.by_ref()).collect()).collect())
}

/// helm lacks Argo CD's `normalize`, so calls to it become calls to the template of that name.
fn with_includes(text: &str) -> String {
    let Ok(call) = Regex::new(r"(?:\{\{-?|[|(]|:?=)\s*normalize\b") else { return text.into() };
    let in_action = |at: usize| text[..at].rfind("{{") > text[..at].rfind("}}");
    let rewrite = |found: &Captures| match in_action(found.get_match().end()) {
        true => found[0].replace("normalize", "include \"normalize\""),
        false => found[0].to_owned(),
    };
    call.replace_all(text, rewrite).into_owned()
}
