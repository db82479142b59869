//! Turning the command line into the recorder's options.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ArgMatches;
use regex_lite::Regex;
use ringtap_android::App;
use ringtap_proto::record::CallGraph;
use ringtap_proto::{EventType, Process, Rate};
use ringtap_recorder::{Options, Target, find_event, processes_named, running_processes};
use ringtap_unwinder::SymbolOptions;

use crate::error::usage;
use crate::record_args::{RecordArgs, values};

/// Narrows a recording of the machine to an app, and to the new processes that may become its own.
pub fn narrow(options: &mut Options, app: &App) {
    let (owner, awaited) = (app.clone(), app.clone());
    let older: HashSet<_> = running_processes().into_iter().collect();
    let is_wanted =
        move |it: &Process| owner.owns(it) || owner.may_come_to_own(it) && !older.contains(&it.pid);
    let filter = std::mem::replace(&mut options.filter, Box::new(|_| true));
    options.filter = Box::new(move |thread| is_wanted(&thread.process) && filter(thread));
    options.awaited = Some(Box::new(move |process| awaited.owns(process)));
}

impl RecordArgs {
    pub fn options(&self, matches: &ArgMatches, symbol_options: &SymbolOptions) -> Result<Options> {
        self.simpleperf.check()?;
        if let Some(fd) =
            self.started_fd.filter(|fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).is_err())
        {
            return usage(format!(
                "--start_profiling_fd names the descriptor {fd}, which is not open; pass one that is"
            ));
        }
        let filters = self.filters.clone();
        let paths = self.outputs.iter().map(|output| &output.path).chain(&self.stats);
        Ok(Options {
            target: self.target()?,
            command: self.command.clone(),
            divert_stdout: paths.into_iter().any(|path| path.as_os_str() == "-"),
            inherit: !self.no_inherit,
            filter: Box::new(move |thread| filters.pass(thread)),
            include_self: self.include_self,
            cpus: self.cpus.clone().map(|list| list.0),
            events: self.events(matches)?,
            call_graph: self.call_graph.unwrap_or(CallGraph::Dwarf(None)),
            deep_copy: !self.no_deep_copy,
            join: !self.no_join,
            keep_failed: self.keep_failed.is_some(),
            symbol_paths: Arc::clone(&symbol_options.paths),
            ring_pages: self.ring_pages,
            workers: self.workers.map(usize::from),
            max_memory: self.max_memory,
            delay: Duration::from_millis(self.delay.unwrap_or(0).into()),
            duration: self.duration,
            awaited: self.in_app.then(|| Box::new(|_: &Process| true) as _),
            tune: self.tune,
            exit_with_parent: self.exit_with_parent,
            clock: self.clockid.unwrap_or_default(),
            metadata: self.add_meta_info.clone(),
        })
    }

    fn target(&self) -> Result<Target> {
        let mut pids = Vec::new();
        for text in &self.pids {
            let found = match (values::id(text), Regex::new(text)) {
                (Ok(pid), _) => vec![pid],
                (_, Ok(pattern)) if text.parse::<i128>().is_err() && !text.is_empty() => {
                    processes_named(|name| pattern.is_match(name))
                }
                _ => {
                    return usage(format!(
                        "-p takes process ids or regular expressions, and {text:?} is neither"
                    ));
                }
            };
            if found.is_empty() {
                bail!("no running process has a name that matches {text:?}; look it up with ps");
            }
            pids.extend(found);
        }
        match (&self.cgroup, self.cgroup_of) {
            (Some(path), _) => Ok(Target::Cgroup(path.clone())),
            (_, Some(pid)) => Ok(Target::CgroupOf(pid)),
            _ if self.in_app => Ok(Target::User),
            _ if self.all || self.app.is_some() => Ok(Target::Machine),
            _ if !pids.is_empty() || !self.tids.is_empty() => {
                Ok(Target::Tasks { pids, tids: self.tids.clone() })
            }
            _ if !self.command.is_empty() => Ok(Target::Command),
            _ => usage(
                "nothing to record: name a command, as in `ringtap record -- ./program`, or use -p, -t, --cgroup, --app or -a",
            ),
        }
    }

    /// Each -f or -c applies to the events after it, as in simpleperf. If there is only one, it may
    /// also come last and applies to all events, as in perf.
    fn events(&self, matches: &ArgMatches) -> Result<Vec<EventType>> {
        let positions = |id: &str| matches.indices_of(id).into_iter().flatten();
        let frequencies =
            positions("frequencies").zip(self.frequencies.iter().map(|&it| Rate::Frequency(it)));
        let periods = positions("periods").zip(self.periods.iter().map(|&it| Rate::Period(it)));
        let mut rates: Vec<_> = frequencies.chain(periods).collect();
        rates.sort_by_key(|rate| rate.0);
        let lists = positions("events").zip(&self.events);
        let mut names: Vec<_> = lists
            .flat_map(|(position, list)| values::events(list).map(move |name| (position, name)))
            .collect();
        if names.is_empty() {
            names.push((usize::MAX, "cpu-clock"));
        }
        if rates.last().map(|it| it.0) > names.last().map(|it| it.0) {
            match &mut rates[..] {
                [only] => only.0 = 0,
                _ => {
                    return usage(
                        "the last -f or -c has no event after it: put each -f or -c before its -e",
                    );
                }
            }
        }
        let mut events: Vec<EventType> = Vec::new();
        for (position, name) in names {
            if events.iter().any(|event| event.name == name) {
                return usage(format!("the event {name} is named twice: name it once"));
            }
            events.push(find_event(name, rates.iter().rfind(|it| it.0 < position).map(|it| it.1))?);
        }
        match &events[..] {
            _ if !self.trace_offcpu => {}
            [only] if only.is_clock() => events.push(EventType::off_cpu()),
            _ => {
                return usage(
                    "--trace-offcpu adds up times, so it needs one event: -e cpu-clock or -e task-clock",
                );
            }
        }
        Ok(events)
    }
}
