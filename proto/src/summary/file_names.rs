//! Short names for source files, which still tell one `mod.rs` from another.

use std::sync::Arc;

use foldhash::HashMap;

use super::Place;

/// Names that say nothing without their directory, even if no other file has them.
const COMMON_NAMES: [&str; 3] = ["mod.rs", "__init__.py", "index.js"];

/// For each of a set of paths, the shortest end that no other path has.
#[derive(Default)]
pub struct FileNames {
    /// How many parts of each path are shown.
    parts: HashMap<Arc<str>, usize>,
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\'])
}

impl FileNames {
    /// For these paths, which may repeat.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Arc<str>>) -> Self {
        let distinct: foldhash::HashSet<_> = paths.into_iter().collect();
        let mut paths = Vec::from_iter(distinct);
        paths.sort_by(|a, b| parts(a).cmp(parts(b)));
        let mut names = Self::default();
        for pair in paths.windows(2) {
            let common = parts(pair[0]).zip(parts(pair[1])).take_while(|it| it.0 == it.1).count();
            for &path in pair {
                let shown = names.parts.entry(path.clone()).or_default();
                *shown = (common + 1).max(*shown);
            }
        }
        names
    }

    /// For the files of `places`.
    pub fn of_places(places: &[Place]) -> Self {
        Self::new(places.iter().filter_map(|it| Some(&it.line.as_ref()?.0)))
    }

    /// `FILE:LINE`, or only the file if the number is 0.
    pub fn line(&self, path: &str, number: u32) -> String {
        let is_common = parts(path).next().is_some_and(|it| COMMON_NAMES.contains(&it));
        let count = self.parts.get(path).map_or(1, |&it| it).max(1 + usize::from(is_common));
        let length = parts(path).take(count).map(|it| it.len() + 1).sum::<usize>() - 1;
        match (&path[path.len() - length..], number) {
            (file, 0) => file.to_owned(),
            (file, _) => format!("{file}:{number}"),
        }
    }

    /// As [`Place::title`], but with as many directories as the file needs.
    pub fn title(&self, place: &Place) -> String {
        match &place.line {
            Some((path, number)) => format!("{} {}", self.line(path, *number), place.name),
            None => place.name.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_the_directories_that_it_needs() {
        let paths =
            ["/a/x/é.c", "/b/x/é.c", "/b/y/é.c", "x/é.c", "/a/f.c", "/a/f.c", "/s/n/mod.rs"];
        let paths = paths.map(Arc::from);
        let names = FileNames::new(&paths);
        assert_eq!(
            paths.map(|it| names.line(&it, 0)),
            ["a/x/é.c", "b/x/é.c", "y/é.c", "x/é.c", "f.c", "f.c", "n/mod.rs"]
        );
    }
}
