//! Finding the processes, threads or control group that a [`Target`] names, and opening events on them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use nix::errno::Errno;

use crate::descendants::ProcessTree;
use crate::error::Error;
use crate::event_set::{EventSet, Role};
use crate::options::Target;
use crate::sys::{PerfEvent, Subject};
use crate::warning::Warning;
use crate::{attributes, cgroup, cpus, processes};

/// How many times threads or processes are listed, to find those that started while we attached.
const MAX_PASSES: usize = 32;

/// A [`Target`] that has been resolved.
pub enum Scope {
    /// The pid of our child, which has not yet called `exec`.
    Command(u32),
    Tasks(Tasks),
    /// The group's directory, as a path and opened.
    Cgroup(PathBuf, File),
    /// All processes of our user. Each is attached to when it is found.
    User,
    Machine,
}

pub struct Tasks {
    chosen: Vec<ChosenProcess>,
    /// The directory of a group that cannot be sampled as such. Its members are chosen when the
    /// events are opened.
    members_of: Option<PathBuf>,
}

struct ChosenProcess {
    pid: u32,
    /// The threads to sample, if not all.
    tids: Option<Vec<u32>>,
}

impl Scope {
    pub fn resolve(
        target: &Target,
        command_pid: Option<u32>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        match target {
            Target::Command => command_pid.map(Self::Command).ok_or(Error::NoSuchTask(0)),
            _ if !processes::procfs_is_ours() => Err(Error::ForeignProcfs),
            Target::Machine => Ok(Self::Machine),
            Target::User => Ok(Self::User),
            Target::Cgroup(name) => Self::of_cgroup(cgroup::find(name)?, warnings),
            Target::CgroupOf(pid) => {
                let directory = cgroup::of_process(*pid)?;
                warnings.extend(
                    cgroup::is_root(&directory).then_some(Warning::InRootCgroup { pid: *pid }),
                );
                Self::of_cgroup(directory, warnings)
            }
            Target::Tasks { pids, tids } => Self::of_tasks(pids, tids),
        }
    }

    fn of_cgroup(directory: PathBuf, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        if cgroup::is_root(&directory) {
            return Ok(Self::Machine);
        }
        let file = File::open(&directory).map_err(Error::system("open the control group"))?;
        // Only a trial tells whether the group has the `perf_event` controller. Even the unified
        // hierarchy can lack it, until any other controller has been enabled there.
        let cpu = cpus::online()?.first().copied().unwrap_or(0);
        let trial = PerfEvent::open(&attributes::cpu_probe(), Subject::Cgroup(file.as_fd()), cpu);
        if matches!(trial, Err(Errno::ENOENT)) {
            warnings.push(Warning::CgroupWithoutPerfEvent { directory: directory.clone() });
            return Ok(Self::Tasks(Tasks { chosen: Vec::new(), members_of: Some(directory) }));
        }
        Ok(Self::Cgroup(directory, file))
    }

    fn of_tasks(pids: &[u32], tids: &[u32]) -> Result<Self, Error> {
        let process_of = |id: u32| processes::process_of(id).ok_or(Error::NoSuchTask(id));
        let mut chosen: Vec<ChosenProcess> = Vec::new();
        for &id in pids {
            let pid = process_of(id)?;
            if !chosen.iter().any(|process| process.pid == pid) {
                chosen.push(ChosenProcess { pid, tids: None });
            }
        }
        for &tid in tids {
            let pid = process_of(tid)?;
            match chosen.iter_mut().find(|process| process.pid == pid) {
                Some(ChosenProcess { tids: Some(tids), .. }) => tids.push(tid),
                Some(_) => {} // all of its threads are sampled anyway
                None => chosen.push(ChosenProcess { pid, tids: Some(vec![tid]) }),
            }
        }
        Ok(Self::Tasks(Tasks { chosen, members_of: None }))
    }

    /// What to open CPU-wide events on. `None` if this scope uses per-thread events.
    pub fn cpu_wide_subject(&self) -> Option<Subject<'_>> {
        match self {
            Self::Cgroup(_, file) => Some(Subject::Cgroup(file.as_fd())),
            Self::Machine => Some(Subject::Everything),
            Self::Command(_) | Self::Tasks(_) | Self::User => None,
        }
    }

    /// The processes to record that are already running.
    pub fn processes(&self) -> Vec<u32> {
        match self {
            Self::Command(_) | Self::User => Vec::new(),
            Self::Tasks(tasks) => tasks.chosen.iter().map(|process| process.pid).collect(),
            Self::Cgroup(directory, _) => cgroup::processes(directory),
            Self::Machine => processes::all(),
        }
    }

    /// Whether an existing thread of a recorded process is sampled.
    pub fn samples(&self, pid: u32, tid: u32) -> bool {
        let Self::Tasks(tasks) = self else { return true };
        tasks.chosen.iter().any(|process| {
            process.pid == pid && process.tids.as_ref().is_none_or(|tids| tids.contains(&tid))
        })
    }

    /// The running descendants of the processes that were chosen whole, unless they are chosen too.
    pub fn unchosen_descendants(&self) -> Vec<u32> {
        let Self::Tasks(Tasks { chosen, members_of: None }) = self else { return Vec::new() };
        let whole: Vec<_> = chosen.iter().filter(|it| it.tids.is_none()).map(|it| it.pid).collect();
        let mut found = ProcessTree::read().descendants(&whole);
        found.retain(|&pid| chosen.iter().all(|it| it.pid != pid) && processes::is_running(pid));
        found
    }

    /// Chooses and attaches to the processes that `list` gives, until it gives no new one. Returns
    /// an error for each that could not be attached to.
    ///
    /// A process that starts meanwhile either inherits the events, or is in the next list.
    pub fn attach_listed(
        &mut self,
        list: impl Fn(&Self) -> Vec<u32>,
        events: &mut EventSet,
    ) -> Vec<Error> {
        let mut seen: HashSet<_> = [std::process::id()].into_iter().collect();
        let mut failures = Vec::new();
        for _ in 0..MAX_PASSES {
            let new: Vec<_> = list(self).into_iter().filter(|&pid| seen.insert(pid)).collect();
            if new.is_empty() {
                break;
            }
            for pid in new {
                let count_before = events.count();
                match attach_threads(pid, events, |_, _| Role::MayHaveInherited) {
                    Ok(()) | Err(Error::NoSuchTask(_)) => {}
                    Err(error) => failures.push(error),
                }
                if let Self::Tasks(tasks) = self
                    && events.count() > count_before
                {
                    tasks.chosen.push(ChosenProcess { pid, tids: None });
                }
            }
        }
        failures
    }

    fn attach_members(
        &mut self,
        directory: &Path,
        events: &mut EventSet,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let mut failures = self.attach_listed(|_| cgroup::processes(directory), events);
        if events.count() == 0 {
            let cause = format!(
                "{} has no process, and lacks the perf_event controller; start one there first, or use -a",
                directory.display()
            );
            let is_empty = Error::system("record the control group")(io::Error::other(cause));
            return Err(failures.pop().unwrap_or(is_empty));
        }
        warnings.extend(Warning::not_attached(&failures));
        Ok(())
    }

    /// Opens, disabled, the events for all that exists now.
    pub fn open_events(
        &mut self,
        events: &mut EventSet,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        if let Some(subject) = self.cpu_wide_subject() {
            let online: Vec<_> = events.rings().cpus().collect();
            return online.into_iter().try_for_each(|cpu| events.open(subject, cpu, Role::Sampled));
        }
        match self {
            Self::Command(pid) => open_on_thread(events, &cpus::present()?, *pid, Role::Sampled),
            // There is no process yet. A trial on our own thread shows what the kernel will allow.
            Self::User => {
                let present = cpus::present()?;
                open_on_thread(events, &present, 0, Role::Sampled)?;
                present.into_iter().for_each(|cpu| events.close_cpu(cpu));
                Ok(())
            }
            Self::Tasks(Tasks { members_of: Some(directory), .. }) => {
                let directory = directory.clone();
                self.attach_members(&directory, events, warnings)
            }
            _ => self.processes().into_iter().try_for_each(|pid| self.attach(pid, events)),
        }
    }

    /// Opens events on every thread of a running process.
    pub fn attach(&self, pid: u32, events: &mut EventSet) -> Result<(), Error> {
        attach_threads(pid, events, |tid, is_new| {
            if !self.samples(pid, tid) {
                Role::SideBandOnly
            } else if is_new || matches!(self, Self::User) {
                Role::MayHaveInherited
            } else {
                Role::Sampled
            }
        })
    }
}

/// `role_of` is given each thread's id, and whether it has started since we began to attach.
///
/// Such a thread inherits events only if its creator already has them, which we cannot tell. So it
/// gets events of its own too, and duplicate records are dropped later.
fn attach_threads(
    pid: u32,
    events: &mut EventSet,
    role_of: impl Fn(u32, bool) -> Role,
) -> Result<(), Error> {
    let present = cpus::present()?;
    let mut seen = HashSet::default();
    let mut is_any_sampled = false;
    for pass in 0..MAX_PASSES {
        let new: Vec<_> = processes::threads(pid).filter(|&tid| seen.insert(tid)).collect();
        if new.is_empty() {
            break;
        }
        for tid in new {
            let role = role_of(tid, pass > 0);
            match open_on_thread(events, &present, tid, role) {
                Ok(()) => is_any_sampled |= role != Role::SideBandOnly,
                Err(Error::Open { errno: Errno::ESRCH, .. }) => {} // it has just exited
                Err(error @ Error::Open { errno: Errno::EACCES | Errno::EPERM, .. }) => {
                    let owner = processes::foreign_owner(pid);
                    return Err(owner.map_or(error, |uid| Error::NotYours { pid, uid }));
                }
                Err(error) => return Err(error),
            }
        }
    }
    if is_any_sampled { Ok(()) } else { Err(Error::NoSuchTask(pid)) }
}

/// `cpus` may include offline ones: a per-thread event can be opened there, and waits for the CPU.
fn open_on_thread(events: &mut EventSet, cpus: &[u32], tid: u32, role: Role) -> Result<(), Error> {
    cpus.iter().try_for_each(|&cpu| events.open(Subject::Task(tid), cpu, role))
}
