//! The built dashboard and playground. `build.rs` makes them, and lists their files.

/// One file of the web apps.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    pub bytes: &'static [u8],
    /// The same, for `Content-Encoding: gzip`.
    pub gzip: &'static [u8],
    pub content_type: &'static str,
}

/// Each file's path, its bytes and its bytes as gzip.
static FILES: &[(&str, &[u8], &[u8])] = &include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The file at a path such as `index.html`, `playground.html` or `assets/NAME`. A name under
/// `assets/` holds a hash of the content, so such a file may be cached for good.
pub fn asset(path: &str) -> Option<Asset> {
    let &(_, bytes, gzip) = FILES.iter().find(|(known, ..)| *known == path)?;
    Some(Asset { bytes, gzip, content_type: content_type(path) })
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "application/octet-stream",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_page_is_there_with_the_files_that_it_names() {
        for page in ["index.html", "playground.html"] {
            let text = str::from_utf8(asset(page).expect(page).bytes).unwrap();
            let named: Vec<_> =
                text.split('"').filter_map(|link| Some(&link[link.find("assets/")?..])).collect();
            assert!(!named.is_empty(), "{page} names no script");
            named.into_iter().for_each(|path| assert!(asset(path).is_some(), "{page} names {path}"));
        }
        assert!(asset("../Cargo.toml").is_none());
    }

    #[test]
    fn every_file_has_a_known_type() {
        for (path, ..) in FILES {
            assert_ne!(content_type(path), "application/octet-stream", "{path}");
        }
    }
}
