//! Reads an Argo Rollouts AnalysisRun.

use serde_json::Value;

use super::read::time;
use super::scrub;
use crate::model::{Analysis, Json, Measurement, Metric, Object, Phase};

pub fn read(run: &Object) -> Analysis {
    // A dry-run metric cannot fail the run.
    let results = run.items("/status/metricResults").iter().filter(|result| !result.flag("/dryRun"));
    let mut metrics: Vec<_> = results.map(|result| metric(run, result)).collect();
    metrics.sort_by_key(|metric| (metric.phase != Phase::Failed, metric.phase != Phase::Error));
    Analysis {
        name: run.name().into(),
        uid: run.text("/metadata/uid").unwrap_or(run.name()).into(),
        message: scrub(run.text("/status/message").unwrap_or_default()),
        metrics,
    }
}

fn metric(run: &Object, result: &Value) -> Metric {
    let spec = run.items("/spec/metrics").iter().find(|spec| spec["name"] == result["name"]).unwrap_or(&Value::Null);
    let provider = spec["provider"].as_object().and_then(|providers| providers.iter().find(|(_, it)| it.is_object()));
    let resolved = |text: &str| scrub(&with_arguments(text, run));
    let [success_condition, failure_condition] =
        ["/successCondition", "/failureCondition"].map(|pointer| spec.text(pointer).map(resolved));
    let threshold = [&success_condition, &failure_condition].into_iter().find_map(|it| threshold(it.as_deref()?));
    Metric {
        name: result.text("/name").unwrap_or_default().into(),
        phase: phase(result),
        provider: provider.map(|(name, _)| name.clone()).unwrap_or_default(),
        query: provider.and_then(|(_, settings)| query(settings)).as_deref().map(resolved),
        threshold,
        success_condition,
        failure_condition,
        measurements: result.items("/measurements").iter().map(measurement).collect(),
    }
}

fn query(settings: &Value) -> Option<String> {
    let named = settings["queries"].as_object().into_iter().flat_map(|queries| queries.values());
    let queries: Vec<_> = [&settings["query"]].into_iter().chain(named).filter_map(Value::as_str).collect();
    (!queries.is_empty()).then(|| queries.join("; "))
}

/// Fills in the run's literal arguments. Those that come from a Secret have no value here, and stay as they are.
fn with_arguments(text: &str, run: &Object) -> String {
    let value = |placeholder: &str| {
        let name = placeholder.trim().strip_prefix("args.")?;
        run.items("/spec/args").iter().find(|argument| argument["name"] == name)?.text("/value")
    };
    let mut parts = text.split("{{");
    let mut resolved = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        // In `{{{args.x}}}` the first brace belongs to the query.
        let inner = part.trim_start_matches('{');
        match inner.split_once("}}").and_then(|(placeholder, rest)| Some((value(placeholder)?, rest))) {
            Some((value, rest)) => resolved.extend([&part[..part.len() - inner.len()], value, rest]),
            None => resolved.extend(["{{", part]),
        }
    }
    resolved
}

fn measurement(measurement: &Value) -> Measurement {
    let value = measurement.text("/value");
    Measurement {
        at: time(measurement, "/finishedAt").or_else(|| time(measurement, "/startedAt")),
        phase: phase(measurement),
        value: value.map(scrub),
        number: value.and_then(|value| finite(value.trim_matches(['[', ']', '"', ' ']))),
        message: measurement.text("/message").map(scrub),
    }
}

fn phase(value: &Value) -> Phase {
    match value.text("/phase") {
        Some("Successful") => Phase::Successful,
        Some("Failed") => Phase::Failed,
        Some("Error") => Phase::Error,
        Some("Inconclusive") => Phase::Inconclusive,
        _ => Phase::Running,
    }
}

pub fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The one number that a condition compares the result with. Guards such as `len(result) > 0` do not count.
fn threshold(condition: &str) -> Option<f64> {
    let clauses = condition.split("&&").flat_map(|clause| clause.split("||"));
    let mut bounds = clauses.filter(|clause| !clause.contains("len(")).filter_map(|clause| {
        let (left, right) = clause.split_once(['<', '>'])?;
        let number = |side: &str| finite(side.trim_matches(['=', ' ', '(', ')', '{', '}', '\n']));
        Some(number(right).or_else(|| number(left)))
    });
    bounds.next().filter(|_| bounds.next().is_none())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn run() -> Object {
        Object::new(json!({"spec": {"args": [{"name": "hash", "value": "abc"}, {"name": "key", "valueFrom": {}}]}}))
    }

    #[test]
    fn the_threshold_is_the_one_bound_of_a_condition() {
        for (condition, bound) in [
            ("result < 0.05", Some(0.05)),
            ("result[0] >= 0.95", Some(0.95)),
            ("default(result, 0) <= 1e3", Some(1000.0)),
            ("0.5 > result", Some(0.5)),
            ("len(result) > 0 && (isNaN(result[0]) || result[0] < -2)", Some(-2.0)),
            ("all(result, {# < 3})", Some(3.0)),
            ("result > 1 && result < 2", None),
            ("result.a < result.b", None),
            ("result == 'ok'", None),
        ] {
            assert_eq!(threshold(condition), bound, "{condition}");
        }
    }

    #[test]
    fn only_literal_arguments_are_filled_in() {
        assert_eq!(with_arguments("a{h={{ args.hash }}} {{args.key}}", &run()), "a{h=abc} {{args.key}}");
        assert_eq!(with_arguments("a{{{args.hash}}}", &run()), "a{abc}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_condition_gives_a_finite_bound_or_none(text in r"(result|[<>=&|(){} é.-]|[0-9]|e999|NaN|args\.key){0,20}") {
            prop_assert!(threshold(&text).is_none_or(f64::is_finite));
            prop_assert_eq!(with_arguments(&text, &run()), text);
        }
    }
}
