/// A file, as some other program reads it.
#[derive(Debug)]
pub struct Profile {
    /// The reader and the file, for messages.
    pub source: String,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    /// Only perf and simpleperf tell it.
    pub event: String,
    /// In seconds. Only perf and Perfetto tell it.
    pub time: f64,
    /// The sample's period or, in samply, the number of samples that it stands for.
    pub weight: f64,
    /// Leaf first.
    pub user: Vec<String>,
    pub kernel: Vec<String>,
    /// Those of `user`, where the reader tells them.
    pub files: Vec<String>,
}

/// What we show of a stack that simpleperf shows, leaf first and with each function's file.
/// simpleperf hides ART's frames only beside interpreted and JIT methods.
pub fn without_art_beside_oat<'a>(frames: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let is_trampoline = |it: &(&str, &str)| it.0.ends_with("jni_trampoline");
    let is_art = |it: &(&str, &str)| it.1.ends_with("/libart.so") || is_trampoline(it);
    let is_oat = |it: &(&str, &str)| it.1.ends_with(".oat") || it.1.ends_with(".odex");
    let is_bytecode =
        |it: &(&str, &str)| ["dex", ".jar", ".apk"].iter().any(|end| it.1.ends_with(end));
    let stays = |&index: &usize| {
        let callee = frames[..index].iter().rfind(|it| !is_art(it));
        let caller = frames[index..].iter().find(|it| !is_art(it));
        // It may have hidden the trampoline of a native method already.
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
    /// The samples whose innermost user frame is in `function`. There must be some.
    #[track_caller]
    pub fn in_leaf(&self, function: &str) -> Vec<&Sample> {
        let samples =
            self.samples.iter().filter(|it| it.user.first().is_some_and(|it| it == function));
        let samples: Vec<_> = samples.collect();
        let example = self.samples.get(self.samples.len() / 2);
        assert!(
            samples.len() >= 10,
            "{}: {} samples in {function}; one of all is {example:?}",
            self.source,
            samples.len()
        );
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

    /// Checks that many samples have a frame that contains `parts[0]`, and that each of those has
    /// frames with the other parts too, further and further out.
    #[track_caller]
    pub fn assert_within(&self, parts: &[&str]) -> Vec<&Sample> {
        let samples: Vec<_> = self
            .samples
            .iter()
            .filter(|it| it.user.iter().any(|it| it.contains(parts[0])))
            .collect();
        assert!(
            samples.len() >= 10,
            "{}: {} samples in {}; one of all is {:?}",
            self.source,
            samples.len(),
            parts[0],
            self.samples.get(self.samples.len() / 2)
        );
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
