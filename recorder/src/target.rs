//! Opening the events on what is to be recorded.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use foldhash::HashSet;
use nix::errno::Errno;

use crate::counters::{Counters, Role};
use crate::rings::Rings;
use crate::sys::Subject;
use crate::{Error, Target, cgroup, machine, processes};

/// How often to look for threads that started while the last ones were being attached to.
const MAX_PASSES: usize = 32;

/// A [`Target`] that has been found.
pub enum Scope {
    /// A process that has not yet run its program.
    Command(u32),
    /// Each process with the threads to sample, if not all.
    Tasks(Vec<(u32, Option<Vec<u32>>)>),
    Cgroup(PathBuf, File),
    /// Its processes are adopted as they are found.
    User,
    Machine,
}

impl Scope {
    pub fn find(target: &Target, command: Option<u32>) -> Result<Self, Error> {
        let in_cgroup = |directory: PathBuf| {
            let file = File::open(&directory).map_err(Error::system("open the control group"))?;
            Ok(Self::Cgroup(directory, file))
        };
        match target {
            Target::Command => command.map(Self::Command).ok_or(Error::NoSuchTask(0)),
            _ if !processes::procfs_is_ours() => Err(Error::ForeignProcfs),
            Target::Machine => Ok(Self::Machine),
            Target::User => Ok(Self::User),
            Target::Cgroup(name) => in_cgroup(cgroup::find(name)?),
            Target::CgroupOf(pid) => in_cgroup(cgroup::of_process(*pid)?),
            Target::Tasks { pids, tids } => {
                let mut found: Vec<(u32, Option<Vec<u32>>)> = Vec::new();
                for (&id, is_thread) in
                    pids.iter().map(|id| (id, false)).chain(tids.iter().map(|id| (id, true)))
                {
                    let pid = processes::process_of(id).ok_or(Error::NoSuchTask(id))?;
                    match found.iter_mut().find(|it| it.0 == pid) {
                        Some((_, chosen)) => chosen.iter_mut().for_each(|it| it.push(id)),
                        None => found.push((pid, is_thread.then(|| vec![id]))),
                    }
                }
                Ok(Self::Tasks(found))
            }
        }
    }

    /// The subject of events that watch a whole CPU, rather than following threads.
    pub fn cpu_wide(&self) -> Option<Subject<'_>> {
        match self {
            Self::Cgroup(_, file) => Some(Subject::Cgroup(file.as_fd())),
            Self::Machine => Some(Subject::Everything),
            Self::Command(_) | Self::Tasks(_) | Self::User => None,
        }
    }

    /// The processes that run already.
    pub fn processes(&self) -> Vec<u32> {
        match self {
            Self::Command(_) | Self::User => Vec::new(),
            Self::Tasks(found) => found.iter().map(|it| it.0).collect(),
            Self::Cgroup(directory, _) => cgroup::processes(directory),
            Self::Machine => processes::all(),
        }
    }

    /// Whether a thread that runs already is sampled, given that its process is.
    pub fn samples(&self, pid: u32, tid: u32) -> bool {
        let Self::Tasks(found) = self else { return true };
        found
            .iter()
            .any(|it| it.0 == pid && it.1.as_ref().is_none_or(|chosen| chosen.contains(&tid)))
    }

    pub fn open(&self, counters: &mut Counters, rings: &Rings) -> Result<(), Error> {
        if let Some(subject) = self.cpu_wide() {
            return rings
                .cpus()
                .try_for_each(|cpu| counters.open(subject, cpu, Role::Sampled, rings));
        }
        match self {
            Self::Command(pid) => opener(counters, rings)?(*pid, Role::Sampled),
            // Opening the events on ourselves shows what will be allowed.
            Self::User => {
                opener(counters, rings)?(0, Role::Sampled)?;
                machine::cpus("present")
                    .map(|cpus| cpus.into_iter().for_each(|cpu| counters.close(cpu)))
            }
            _ => self.processes().into_iter().try_for_each(|pid| self.attach(pid, counters, rings)),
        }
    }

    /// A thread that starts meanwhile inherits events only if its creator has them already, and
    /// there is no telling. So it gets its own too, and its duplicate records are dropped.
    pub fn attach(&self, pid: u32, counters: &mut Counters, rings: &Rings) -> Result<(), Error> {
        let mut open = opener(counters, rings)?;
        let (mut seen, mut any_sampled) = (HashSet::default(), false);
        for pass in 0..MAX_PASSES {
            let new: Vec<_> = processes::threads(pid).filter(|&tid| seen.insert(tid)).collect();
            if new.is_empty() {
                break;
            }
            for tid in new {
                // Any thread can map code that a sampled one will run.
                let role = match (self.samples(pid, tid), pass) {
                    (true, 0) if !matches!(self, Self::User) => Role::Sampled,
                    (true, _) => Role::Latecomer,
                    (false, _) => Role::Watched,
                };
                match open(tid, role) {
                    Ok(()) => any_sampled |= role != Role::Watched,
                    Err(Error::Open { errno: Errno::ESRCH, .. }) => {} // it has just exited
                    Err(error @ Error::Open { errno: Errno::EACCES | Errno::EPERM, .. }) => {
                        return Err(processes::foreign_owner(pid)
                            .map_or(error, |uid| Error::NotYours { pid, uid }));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        any_sampled.then_some(()).ok_or(Error::NoSuchTask(pid))
    }
}

/// Events that follow a thread can be opened on an offline CPU, and wait there.
fn opener(
    counters: &mut Counters,
    rings: &Rings,
) -> Result<impl FnMut(u32, Role) -> Result<(), Error>, Error> {
    let cpus = machine::cpus("present")?;
    Ok(move |tid: u32, role: Role| {
        cpus.iter().try_for_each(|&cpu| counters.open(Subject::Task(tid), cpu, role, rings))
    })
}
