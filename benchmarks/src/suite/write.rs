//! The resolved suite: TOML that parses to the same cases, whatever its author's spelling.

use dmlbench_reports::{Case, Value};
use toml::Table;

use super::{Experiment, Matrix, Suite};
use crate::workload::WORKLOAD;

impl Suite {
    /// What is measured and how often. Slurm's resources and the timeout may change on a resume,
    /// and are left out.
    pub(crate) fn resolved(&self) -> String {
        let settings = &self.settings;
        let mut table = Table::new();
        put(&mut table, "name", Some(self.name.as_str()));
        put(&mut table, "launches", Some(settings.launches()));
        if let Some(precision) = settings.relative_precision {
            put(&mut table, "relative-precision", Some(precision.0));
            put(
                &mut table,
                "max-launches",
                Some(settings.most_launches().max(2)),
            );
        }
        put(&mut table, "order-seed", Some(settings.order_seed()));
        for (key, texts) in [("models", &self.models), ("clusters", &self.clusters)] {
            let texts = texts.iter().map(|(k, v)| (k.clone(), v.as_str().into()));
            let texts: Table = texts.collect();
            put(&mut table, key, (!texts.is_empty()).then_some(texts));
        }
        put(
            &mut table,
            "experiment",
            tables(&self.experiments, experiment),
        );
        table.to_string()
    }
}

fn put(table: &mut Table, key: &str, value: Option<impl Into<toml::Value>>) {
    table.extend(value.map(|value| (key.to_owned(), value.into())));
}

fn tables<T>(items: &[T], table: fn(&T) -> Table) -> Option<Vec<Table>> {
    (!items.is_empty()).then(|| items.iter().map(table).collect())
}

fn experiment(experiment: &Experiment) -> Table {
    let mut table = Table::new();
    put(&mut table, WORKLOAD, Some(experiment.workload.as_str()));
    table.extend(matrix(&experiment.matrix));
    put(
        &mut table,
        "scaling",
        experiment.scaling.map(|kind| kind.to_string()),
    );
    put(&mut table, "metric", experiment.metric.as_deref());
    put(
        &mut table,
        "baseline",
        experiment.baseline.as_ref().map(case),
    );
    put(&mut table, "variants", tables(&experiment.variants, matrix));
    put(&mut table, "exclude", tables(&experiment.exclude, matrix));
    table
}

fn matrix(matrix: &Matrix) -> Table {
    let mut table = Table::new();
    for (key, values) in &matrix.axes {
        let values = match values.as_slice() {
            [one] => value(one),
            many => many.iter().map(value).collect::<Vec<_>>().into(),
        };
        table.insert(key.clone(), values);
    }
    put(&mut table, "predicted", matrix.predicted);
    table
}

fn case(case: &Case) -> Table {
    case.iter().map(|(k, v)| (k.to_owned(), value(v))).collect()
}

fn value(value: &Value) -> toml::Value {
    match value {
        Value::Bool(switch) => (*switch).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
    }
}
