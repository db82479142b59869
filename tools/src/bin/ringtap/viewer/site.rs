//! The viewers, and their sites.

use clap::ValueEnum;
use regex_lite::Regex;
use ringtap_profile::output::OutputFormat;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Viewer {
    Perfetto,
    Firefox,
    #[value(alias = "svg")]
    Flamegraph,
    #[value(alias = "page")]
    Html,
}

impl Viewer {
    pub fn format(self) -> OutputFormat {
        match self {
            Self::Perfetto => OutputFormat::Perfetto,
            Self::Firefox => OutputFormat::Firefox,
            Self::Flamegraph => OutputFormat::Svg,
            Self::Html => OutputFormat::Html,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Perfetto => "pftrace",
            Self::Firefox => "json",
            Self::Flamegraph => "svg",
            Self::Html => "html",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Perfetto => "application/octet-stream",
            Self::Firefox => "application/json",
            Self::Flamegraph => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
        }
    }

    pub fn public_ui(self) -> Option<Ui> {
        let origin = match self {
            Self::Perfetto => "https://ui.perfetto.dev",
            Self::Firefox => "https://profiler.firefox.com",
            Self::Flamegraph | Self::Html => return None,
        };
        Some(Ui { origin: origin.to_owned(), url: format!("{origin}/") })
    }
}

/// A viewer's site. Neither field has a character that needs escaping in a header or in HTML.
#[derive(Clone)]
pub struct Ui {
    /// As a browser sends it: in lower case, and without the scheme's own port.
    pub origin: String,
    /// It ends with a slash, unless it names a page.
    pub url: String,
}

impl Ui {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const URL: &str =
            r"(?i)^(https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?)(/[\w./~%+@-]*)?(#.*)?$";
        let parts = Regex::new(URL).ok().and_then(|pattern| pattern.captures(text));
        let parts = parts.ok_or("give an address with no query, such as http://localhost:10000")?;
        let origin = parts[1].to_lowercase();
        let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
        let origin = origin.strip_suffix(usual_port).unwrap_or(&origin).to_owned();
        let path = parts.get(2).map_or("", |it| it.as_str());
        let slash = if path.ends_with('/') || path.ends_with(".html") { "" } else { "/" };
        Ok(Self { url: format!("{origin}{path}{slash}"), origin })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_has_the_origin_that_a_browser_sends() {
        let cases = [
            ("HTTPS://UI.Example.org:443", "https://ui.example.org", "/"),
            ("http://localhost:8080/Tools/v52#!/viewer", "http://localhost:8080", "/Tools/v52/"),
            ("http://[::1]:443/index.html", "http://[::1]:443", "/index.html"),
        ];
        for (text, origin, path) in cases {
            let ui = Ui::parse(text).unwrap();
            assert_eq!((&*ui.origin, ui.url), (origin, format!("{origin}{path}")));
        }
        for text in
            ["ui.example.org", "file:///ui", "http://a@b", "http://a/\"", "http://a\r\nb: c", "*"]
        {
            assert!(Ui::parse(text).is_err(), "{text}");
        }
    }
}
