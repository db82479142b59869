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
}

impl Sample {
    pub fn push_frame(&mut self, function: &str, file: &str) {
        let in_kernel = file.contains("[kernel.") || file == "/kernel";
        (if in_kernel { &mut self.kernel } else { &mut self.user }).push(function.to_owned());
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
