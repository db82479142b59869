//! The languages whose frames are read from a runtime's own data, and not from machine code.

use crate::{Frame, Image, ImageKind};

/// The language of a frame that its runtime has described.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// Whatever HotSpot runs, so Kotlin and Scala too. For Android, see [`Image::art_part`].
    Java,
    /// Whatever CPython runs.
    Python,
    /// Whatever V8 runs, but for WebAssembly.
    JavaScript,
}

impl Language {
    pub(crate) const ALL: [Self; 3] = [Self::Java, Self::Python, Self::JavaScript];

    /// The path of the image that all its frames are in, such as `[python]`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Java => "[java]",
            Self::Python => "[python]",
            Self::JavaScript => "[javascript]",
        }
    }

    /// A new image with that path.
    pub fn image(self) -> Image {
        Image { path: self.path().to_owned(), build_id: Vec::new(), kind: ImageKind::Generated }
    }

    pub(crate) fn of_path(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.path() == path)
    }
}

impl Image {
    /// The language of its frames, if it is [`Language::image`].
    pub fn language(&self) -> Option<Language> {
        Language::of_path(&self.path)
    }
}

impl Frame {
    /// That of its image. The address of such a frame stands for its function and line, and no
    /// code is there.
    pub fn language(&self) -> Option<Language> {
        self.mapping.as_ref()?.image.language()
    }
}
