//! The edge against itself, small and ten times larger.

mod commands;
mod configuration;
mod store;
mod team;

use clap::ValueEnum;

use crate::{Result, Site, print_ratio};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    site: Site,
    /// The calls to make for `store`. Each leaves a tool receipt and a child receipt
    #[arg(long, default_value_t = 1_000_000)]
    calls: usize,
    /// Measure only these parts
    #[arg(long)]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Lists, start-up and memory as calls fill the stores
    Store,
    /// Verify, search, export, replay, suggest, backup and prune
    Commands,
    /// Servers that share their policy files, and servers that each have their own
    Servers,
    /// Sessions that are resumed under a policy of many grants
    Grants,
    /// Callers in a tokens file
    Principals,
    /// Sessions that each have a child
    Children,
}

/// What was measured at one size, by name.
type Figures = Vec<(String, f64)>;

pub(crate) async fn run(Arguments { site, calls, only }: Arguments) -> Result<()> {
    let site = &Site {
        chio: site.chio.canonicalize()?,
        disk: site.disk.canonicalize()?,
    };
    for part in Part::value_variants() {
        match part {
            _ if !only.is_empty() && !only.contains(part) => continue,
            Part::Store => store::run(site, calls).await?,
            Part::Commands => tenfold("receipts", 100_000, site, commands::measure).await?,
            Part::Servers => tenfold("servers", 256, site, configuration::servers).await?,
            Part::Grants => tenfold("grants", 10_000, site, configuration::grants).await?,
            Part::Principals => {
                tenfold("principals", 100_000, site, configuration::principals).await?;
            }
            Part::Children => tenfold("children", 300, site, configuration::children).await?,
        }
        println!();
    }
    Ok(())
}

async fn tenfold(
    things: &str,
    count: usize,
    site: &Site,
    measure: impl AsyncFn(&Site, usize) -> Result<Figures>,
) -> Result<()> {
    let few = count.div_ceil(10);
    let (small, large) = (measure(site, few).await?, measure(site, count).await?);
    println!("| | {few} {things} | {count} {things} | Ratio | Target |");
    println!("| --- | ---: | ---: | ---: | --- |");
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        print_ratio(&what, small, large, "at most 12");
    }
    Ok(())
}
