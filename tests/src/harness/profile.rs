use super::assert_timing;

/// A file, as some other program reads it.
#[derive(Debug)]
pub struct Profile {
    /// The reader and the file, for messages.
    pub source: String,
    pub samples: Vec<Sample>,
    /// Whether the workload ran for wall-clock time, so that a busy machine gives fewer samples.
    pub count_depends_on_timing: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    /// The name of the event. Only perf and simpleperf report it.
    pub event: String,
    /// The timestamp in seconds. Only perf, simpleperf and Perfetto report it.
    pub time: f64,
    /// The sample's period or, in samply, the number of samples that it stands for.
    pub weight: f64,
    /// The functions of the user-mode frames, leaf first.
    pub user: Vec<String>,
    pub kernel: Vec<String>,
    /// The file of each frame in `user`, if the reader reports it.
    pub files: Vec<String>,
}

/// Turns simpleperf's stack into the one that ringtap shows. simpleperf hides ART's frames only
/// beside interpreted and JIT methods, and ringtap also beside those compiled ahead of time.
/// Each frame is a function and its file, leaf first.
pub fn without_art_beside_oat<'a>(frames: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let is_trampoline = |it: &(&str, &str)| it.0.ends_with("jni_trampoline");
    let is_art = |it: &(&str, &str)| it.1.ends_with("/libart.so") || is_trampoline(it);
    let is_oat = |it: &(&str, &str)| it.1.ends_with(".oat") || it.1.ends_with(".odex");
    let is_bytecode =
        |it: &(&str, &str)| ["dex", ".jar", ".apk"].iter().any(|end| it.1.ends_with(end));
    let stays = |&index: &usize| {
        let callee = frames[..index].iter().rfind(|it| !is_art(it));
        let caller = frames[index..].iter().find(|it| !is_art(it));
        // simpleperf may have hidden the trampoline of a native method already.
        let is_native_method = frames.get(index + 1).is_some_and(|next| {
            is_trampoline(next) || is_bytecode(next) && frames[index].0.contains("_JNIEnv")
        });
        !is_art(&frames[index]) || is_native_method || !callee.into_iter().chain(caller).any(is_oat)
    };
    (0..frames.len()).filter(stays).map(|index| frames[index]).collect()
}

impl Sample {
    pub fn push_frame(&mut self, function: &str, file: &str) {
        let in_kernel = file.contains("[kernel.") || file == "/kernel";
        (if in_kernel { &mut self.kernel } else { &mut self.user }).push(function.to_owned());
        self.files.extend((!in_kernel).then(|| file.to_owned()));
    }

    pub fn hide_art_beside_oat(&mut self) {
        let frames: Vec<_> =
            self.user.iter().zip(&self.files).map(|it| (&**it.0, &**it.1)).collect();
        let shown = without_art_beside_oat(&frames).into_iter();
        (self.user, self.files) = shown.map(|it| (it.0.to_owned(), it.1.to_owned())).unzip();
    }

    pub fn has(&self, function: &str) -> bool {
        self.user.iter().any(|it| it == function)
    }
}

impl Profile {
    /// Joins the parts of a rotated recording.
    pub fn concat(parts: Vec<Self>) -> Self {
        Self {
            source: parts.iter().map(|it| it.source.as_str()).collect::<Vec<_>>().join(", "),
            count_depends_on_timing: parts.iter().any(|it| it.count_depends_on_timing),
            samples: parts.into_iter().flat_map(|it| it.samples).collect(),
        }
    }

    /// Checks that `count`, the number of samples in `place`, is at least `fewest`. To have none
    /// is never put down to timing, because wrong names look the same.
    #[track_caller]
    pub fn assert_enough(&self, count: usize, fewest: usize, place: &str) {
        let message = format!("{}: {count} samples in {place}, and not {fewest}", self.source);
        if count > 0 && self.count_depends_on_timing {
            assert_timing!(count >= fewest, "{message}");
        } else {
            let example = self.samples.get(self.samples.len() / 2);
            assert!(count >= fewest, "{message}; a typical sample is {example:?}");
        }
    }

    /// The samples whose innermost user frame is in `function`. There must be at least ten.
    #[track_caller]
    pub fn in_leaf(&self, function: &str) -> Vec<&Sample> {
        let samples =
            self.samples.iter().filter(|it| it.user.first().is_some_and(|it| it == function));
        let samples: Vec<_> = samples.collect();
        self.assert_enough(samples.len(), 10, function);
        samples
    }

    /// Checks that every sample in `chain[0]` has exactly these innermost frames.
    #[track_caller]
    pub fn assert_chain(&self, chain: &[&str]) -> Vec<&Sample> {
        let samples = self.in_leaf(chain[0]);
        for sample in &samples {
            assert!(
                sample.user.iter().take(chain.len()).eq(chain),
                "{}: not {chain:?}: {sample:?}",
                self.source
            );
        }
        samples
    }

    /// Checks that at least ten samples have a frame with a word that starts with `parts[0]`, and that
    /// each of them has callers whose names contain the other parts, in order. So `handler` does not
    /// select the rare sample in `__run_exit_handlers`.
    #[track_caller]
    pub fn assert_within(&self, parts: &[&str]) -> Vec<&Sample> {
        let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
        let has_first = |name: &String| {
            name.match_indices(parts[0]).any(|(at, _)| !name[..at].ends_with(is_in_word))
        };
        let samples: Vec<_> =
            self.samples.iter().filter(|it| it.user.iter().any(has_first)).collect();
        self.assert_enough(samples.len(), 10, parts[0]);
        for sample in &samples {
            let mut frames = sample.user.iter();
            assert!(
                parts.iter().all(|part| frames.any(|it| it.contains(part))),
                "{}: not {parts:?}: {sample:?}",
                self.source
            );
        }
        samples
    }

    /// The weight of the samples that run through `function`.
    pub fn weight_of(&self, function: &str) -> f64 {
        self.samples.iter().filter(|it| it.has(function)).map(|it| it.weight).sum()
    }

    /// The names of the threads that have samples, in order.
    pub fn threads(&self) -> Vec<&str> {
        let names: std::collections::BTreeSet<_> =
            self.samples.iter().map(|it| &it.thread[..]).collect();
        names.into_iter().collect()
    }

    /// Checks the chain, and that it runs only in threads with this name.
    #[track_caller]
    pub fn assert_thread(&self, thread: &str, chain: &[&str]) {
        for sample in self.assert_chain(chain) {
            assert_eq!(sample.thread, thread, "{}: {sample:?}", self.source);
        }
    }
}
