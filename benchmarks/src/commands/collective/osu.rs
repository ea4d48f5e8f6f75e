//! The tables of the OSU micro-benchmarks.

use dmlbench_collectives::Operation;

use super::series::{Series, credit};

/// One table for each placement that ran. A size that failed has no row.
pub(super) fn tables(series: &Series<'_>) -> String {
    let Series {
        options,
        world,
        rows,
        ..
    } = series;
    let operation = options.collective;
    let (test, column) = match operation {
        Operation::Latency => ("Latency".to_owned(), "Latency (us)"),
        Operation::Bandwidth => ("Bandwidth".to_owned(), "Bandwidth (MB/s)"),
        Operation::Alltoall => (
            "All-to-All Personalized Exchange Latency".to_owned(),
            "Avg Latency(us)",
        ),
        _ => {
            let name = operation.to_string().replace('-', "_");
            (
                format!("{}{} Latency", name[..1].to_uppercase(), &name[1..]),
                "Avg Latency(us)",
            )
        }
    };
    // OSU gives the size of one block, except for a reduce-scatter.
    let blocks = if operation.reduces() {
        1
    } else {
        options.blocks(world.ranks)
    };
    let mut text = String::new();
    for (index, placement) in ["# Out of place\n", ""].into_iter().enumerate() {
        let timed = rows
            .iter()
            .filter_map(|(&bytes, cells)| Some((bytes, cells[index].seconds()?)));
        let lines = timed.map(|(bytes, seconds)| {
            let is_rate = operation == Operation::Bandwidth;
            let figure = if is_rate {
                bytes as f64 / seconds / 1e6
            } else {
                seconds * 1e6
            };
            format!("{:<10}{figure:>18.2}\n", bytes / blocks)
        });
        let lines: String = lines.collect();
        if !lines.is_empty() {
            let credit = credit(&[series]);
            text += &format!(
                "\n{credit}{placement}# OSU MPI {test} Test\n{:<10}{column:>18}\n{lines}",
                "# Size"
            );
        }
    }
    text
}
