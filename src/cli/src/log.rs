//! Summaries, warnings and errors. They go to standard error, a line each.

use std::fmt::{self, Display};
use std::io::Write;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub fn line(text: impl Display) {
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn start() {
    let lines =
        tracing_subscriber::fmt::layer().event_format(Plain).with_writer(std::io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("hive_acid", Level::INFO)).init();
}

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        if *event.metadata().level() <= Level::WARN {
            writer.write_str("warning: ")?;
        }
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
