//! The plugin's settings. Each is taken out as it is used, so what is left is what has no place.

use std::time::Duration;

use serde_json::{Number, Value, json};

/// What stands in the place of those that are not carried over.
const INSTEAD: [(&str, &str); 9] = [
    ("security.maxFileSizeBytes", "the plugin never enforced it"),
    (
        "observability.auditLogPath",
        "that file stays as it is, and the node's log is in its data folder (audit.path)",
    ),
    ("resilience.healthCheck.enabled", "agents are always probed"),
    ("resilience.healthCheck.timeoutMs", "a probe has 10 s"),
    ("resilience.retry.baseDelayMs", "retries back off from 50 ms"),
    ("resilience.retry.maxDelayMs", "retries back off up to 2 s"),
    ("discovery.mergeWithStatic", "configured agents are always kept"),
    ("advertise.serviceName", "the service is always _a2a._tcp.local"),
    ("advertise.ttl", "records have the lifetimes that mDNS recommends"),
];

pub(super) struct Settings {
    unused: Value,
    notes: Vec<String>,
}

impl Settings {
    pub(super) fn new(settings: Value) -> Self {
        Self { unused: settings, notes: Vec::new() }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub(super) fn take(&mut self, key: &str) -> Value {
        self.take_as(key, |value| Some(value.clone())).unwrap_or_default()
    }

    /// A value of the wrong type stays. The plugin ignored it too.
    fn take_as<T>(&mut self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let value = self.unused.pointer_mut(&format!("/{}", key.replace('.', "/")))?;
        read(value).inspect(|_| *value = Value::Null)
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        self.take_as(key, |it| it.as_str().map(String::from)).filter(|text| !text.is_empty())
    }

    pub(super) fn texts(&mut self, key: &str) -> Vec<String> {
        self.take_as(key, |it| serde_json::from_value(it.clone()).ok()).unwrap_or_default()
    }

    pub(super) fn flag(&mut self, key: &str) -> Option<bool> {
        self.take_as(key, Value::as_bool)
    }

    pub(super) fn number(&mut self, key: &str) -> Option<Number> {
        self.take_as(key, |it| it.as_number().filter(|it| it.as_f64() >= Some(0.0)).cloned())
    }

    pub(super) fn count(&mut self, key: &str) -> Option<u64> {
        self.take_as(key, |it| it.as_u64().filter(|count| *count <= u32::MAX.into()))
    }

    /// For a number of units that are `unit_ms` long.
    pub(super) fn duration(&mut self, key: &str, unit_ms: u32) -> Option<String> {
        let millis = self.take_as(key, |it| {
            Some(it.as_f64()? * f64::from(unit_ms)).filter(|millis| *millis >= 1.0)
        })? as u64;
        Some(
            match [(3_600_000, "h"), (60_000, "m"), (1000, "s")]
                .into_iter()
                .find(|(unit, _)| millis.is_multiple_of(*unit))
            {
                Some((unit, name)) => format!("{}{name}", millis / unit),
                None => humantime::format_duration(Duration::from_millis(millis)).to_string(),
            },
        )
    }

    /// A reference to the environment stays one.
    pub(super) fn secret(&mut self, key: &str, value: &Value) -> Option<Value> {
        let text = value.as_str().filter(|text| !text.is_empty());
        let variable = text
            .and_then(|text| text.strip_prefix("${")?.strip_suffix('}'))
            .or(value["id"].as_str().filter(|_| value["source"] == "env"));
        match (variable, text) {
            (Some(variable), _) => {
                self.note(format!("{key} is read from {variable}, so set that for the node"));
                Some(json!({ "env": variable }))
            }
            (None, Some(text)) if !text.contains("${") => Some(text.into()),
            _ if value.is_null() || value == "" => None,
            _ => {
                self.note(format!(
                    "{key} is not carried over: only OpenClaw can resolve that kind of reference"
                ));
                None
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<String> {
        let mut left = Vec::new();
        leaves(&self.unused, "", &mut left);
        for key in left {
            let why = INSTEAD
                .iter()
                .find(|(known, _)| *known == key)
                .map_or("it is unknown, or its value is not valid", |(_, why)| why);
            self.note(format!("{key} is not carried over: {why}"));
        }
        self.notes
    }
}

fn leaves(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| leaves(value, &format!("{path}.{key}"), found))
        }
        _ => found.push(path.trim_start_matches('.').into()),
    }
}

/// Leaves to the node's defaults whatever is not set.
pub(super) fn without_empties(value: Value) -> Value {
    let is_set = |value: &Value| !value.is_null() && *value != json!({}) && *value != json!([]);
    match value {
        Value::Array(items) => items.into_iter().map(without_empties).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, without_empties(value)))
            .filter(|(_, value)| is_set(value))
            .collect(),
        other => other,
    }
}
