//! Finding the processes, threads or control group that a [`Target`] names, and opening events on them.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use foldhash::HashSet;
use nix::errno::Errno;

use crate::error::Error;
use crate::event_set::{EventSet, Role};
use crate::options::Target;
use crate::sys::Subject;
use crate::{cgroup, cpus, processes};

/// How many times a process's threads are listed, to find those that started while we attached.
const MAX_PASSES: usize = 32;

/// A [`Target`] that has been resolved.
pub enum Scope {
    /// The pid of our child, which has not yet called `exec`.
    Command(u32),
    Tasks(Vec<ChosenProcess>),
    /// The group's directory, as a path and opened.
    Cgroup(PathBuf, File),
    /// All processes of our user. Each is attached to when it is found.
    User,
    Machine,
}

pub struct ChosenProcess {
    pid: u32,
    /// The threads to sample, if not all.
    tids: Option<Vec<u32>>,
}

impl Scope {
    pub fn resolve(target: &Target, command_pid: Option<u32>) -> Result<Self, Error> {
        match target {
            Target::Command => command_pid.map(Self::Command).ok_or(Error::NoSuchTask(0)),
            _ if !processes::procfs_is_ours() => Err(Error::ForeignProcfs),
            Target::Machine => Ok(Self::Machine),
            Target::User => Ok(Self::User),
            Target::Cgroup(name) => Self::of_cgroup(cgroup::find(name)?),
            Target::CgroupOf(pid) => Self::of_cgroup(cgroup::of_process(*pid)?),
            Target::Tasks { pids, tids } => Self::of_tasks(pids, tids),
        }
    }

    fn of_cgroup(directory: PathBuf) -> Result<Self, Error> {
        let file = File::open(&directory).map_err(Error::system("open the control group"))?;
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
        Ok(Self::Tasks(chosen))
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
            Self::Tasks(chosen) => chosen.iter().map(|process| process.pid).collect(),
            Self::Cgroup(directory, _) => cgroup::processes(directory),
            Self::Machine => processes::all(),
        }
    }

    /// Whether an existing thread of a recorded process is sampled.
    pub fn samples(&self, pid: u32, tid: u32) -> bool {
        let Self::Tasks(chosen) = self else { return true };
        chosen.iter().any(|process| {
            process.pid == pid && process.tids.as_ref().is_none_or(|tids| tids.contains(&tid))
        })
    }

    /// Opens, disabled, the events for all that exists now.
    pub fn open_events(&self, events: &mut EventSet) -> Result<(), Error> {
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
            _ => self.processes().into_iter().try_for_each(|pid| self.attach(pid, events)),
        }
    }

    /// Opens events on every thread of a running process.
    ///
    /// A thread that starts meanwhile inherits events only if its creator already has them, which we
    /// cannot tell. So it gets events of its own too, and duplicate records are dropped later.
    pub fn attach(&self, pid: u32, events: &mut EventSet) -> Result<(), Error> {
        let present = cpus::present()?;
        let mut seen = HashSet::default();
        let mut is_any_sampled = false;
        for pass in 0..MAX_PASSES {
            let new: Vec<_> = processes::threads(pid).filter(|&tid| seen.insert(tid)).collect();
            if new.is_empty() {
                break;
            }
            for tid in new {
                let role = if !self.samples(pid, tid) {
                    Role::SideBandOnly
                } else if pass > 0 || matches!(self, Self::User) {
                    Role::MayHaveInherited
                } else {
                    Role::Sampled
                };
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
}

/// `cpus` may include offline ones: a per-thread event can be opened there, and waits for the CPU.
fn open_on_thread(events: &mut EventSet, cpus: &[u32], tid: u32, role: Role) -> Result<(), Error> {
    cpus.iter().try_for_each(|&cpu| events.open(Subject::Task(tid), cpu, role))
}
