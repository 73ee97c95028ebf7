//! What this process uses, and what its cgroup allows it, as Linux tells them.

use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::shedding::Usage;

/// Linux gives CPU time to programs in hundredths of a second, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Probe {
    last: Option<(Instant, f64)>,
    cpu: f64,
}

impl Probe {
    pub fn new() -> Self {
        Self { last: None, cpu: 0.0 }
    }

    /// All zero where there is no `/proc`.
    pub fn usage(&mut self) -> Usage {
        let (now, seconds) = (Instant::now(), cpu_seconds().unwrap_or_default());
        if let Some((then, before)) = self.last.replace((now, seconds)) {
            // Ticks are coarse, so one look alone says little.
            self.cpu = self.cpu.midpoint((seconds - before) / (now - then).as_secs_f64());
        }
        Usage { cpu: self.cpu, memory: resident_bytes().unwrap_or_default() }
    }
}

fn read(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

pub fn cpu_seconds() -> Option<f64> {
    let stat = read(Path::new("/proc/self/stat"))?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

pub fn resident_bytes() -> Option<u64> {
    let status = read(Path::new("/proc/self/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The cores and bytes that the process's cgroup and those above it allow.
pub fn cgroup_limits() -> (Option<f64>, Option<u64>) {
    limits_from(read)
}

fn limits_from(read: impl Fn(&Path) -> Option<String>) -> (Option<f64>, Option<u64>) {
    let membership = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    // Version 2 has one tree, under no controller's name. Version 1 has one for each.
    let folders = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).flat_map(
        |(controllers, path)| -> Vec<PathBuf> {
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            Path::new(path.trim_start_matches('/')).ancestors().map(|group| root.join(group)).collect()
        },
    );
    let numbers = |folder: &Path, files: &[&str]| -> Vec<f64> {
        let text: Vec<_> = files.iter().filter_map(|file| read(&folder.join(file))).collect();
        text.join(" ").split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let (mut cores, mut bytes) = (Vec::new(), Vec::new());
    for folder in folders {
        if let [quota, period] = numbers(&folder, &["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"])[..]
            && quota > 0.0
        {
            cores.push(quota / period);
        }
        let limits = numbers(&folder, &["memory.max", "memory.high", "memory.limit_in_bytes"]);
        // Version 1 spells "no limit" as a huge number.
        bytes.extend(limits.into_iter().map(|limit| limit as u64).filter(|limit| *limit < 1 << 60));
    }
    (cores.into_iter().reduce(f64::min), bytes.into_iter().min())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> (Option<f64>, Option<u64>) {
        limits_from(|path| files.iter().find(|file| Path::new(file.0) == path).map(|file| file.1.into()))
    }

    #[test]
    fn the_tightest_limit_of_either_cgroup_version_is_found() {
        let second = [
            ("/proc/self/cgroup", "0::/system.slice/weir.service\n"),
            ("/sys/fs/cgroup/system.slice/weir.service/cpu.max", "max 100000\n"),
            ("/sys/fs/cgroup/system.slice/weir.service/memory.max", "200000000\n"),
            ("/sys/fs/cgroup/system.slice/weir.service/memory.high", "max\n"),
            ("/sys/fs/cgroup/system.slice/cpu.max", "50000 100000\n"),
            ("/sys/fs/cgroup/memory.max", "900000000\n"),
        ];
        assert_eq!(limits(&second), (Some(0.5), Some(200_000_000)));
        let first = [
            ("/proc/self/cgroup", "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n"),
            ("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n"),
            ("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("/sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_quota_us", "-1\n"),
            ("/sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_period_us", "100000\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limits(&first), (Some(1.5), None));
    }

    #[test]
    fn this_process_is_seen_to_use_memory() {
        assert!(resident_bytes().unwrap() > 1 << 20 && cpu_seconds().is_some());
    }
}
