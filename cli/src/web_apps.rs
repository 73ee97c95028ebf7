//! Gives central the dashboard and the playground, which are embedded in this program and not in central's crate.

use weir_central::service::WebFile;

/// Returns the file at a path such as `index.html`, or `None` if there is no such file.
pub fn file(path: &str) -> Option<WebFile> {
    let asset = weir_dashboards::asset(path)?;
    Some(WebFile { bytes: asset.bytes, gzip: asset.gzip, content_type: asset.content_type })
}
