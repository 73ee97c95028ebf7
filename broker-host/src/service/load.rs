//! Measures the CPU time and memory that this process uses, and finds its cgroup's limits on them,
//! by reading Linux's `/proc` and `/sys`. The shedder and `/metrics` use the figures.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::shedding::Usage;

/// Linux reports CPU time in hundredths of a second, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;
/// A cgroup's limits may change, so they are read again once they are this old.
const MAX_CGROUP_AGE: Duration = Duration::from_secs(10);

/// The tightest limits of the process's cgroup and those above it. `None` means no limit.
#[derive(Clone, Copy)]
pub(super) struct CgroupLimits {
    pub cores: Option<f64>,
    pub memory_bytes: Option<u64>,
}

/// Takes the shedder's measurements.
pub(super) struct LoadProbe {
    /// When the last measurement was taken, and the seconds of CPU time that had been used by then.
    last: Option<(Instant, f64)>,
    /// A moving average of the cores in use.
    cores: f64,
    cgroup: CgroupLimits,
    cgroup_read_at: Instant,
}

impl LoadProbe {
    pub fn new() -> Self {
        Self { last: None, cores: 0.0, cgroup: limits_from(read), cgroup_read_at: Instant::now() }
    }

    /// Returns the recent use of CPU and the present use of memory. Both are zero where there is no `/proc`.
    pub fn usage(&mut self) -> Usage {
        let now = Instant::now();
        let seconds = cpu_seconds().unwrap_or_default();
        if let Some((then, before)) = self.last.replace((now, seconds)) {
            // Ticks are coarse, so one measurement alone says little.
            self.cores = self.cores.midpoint((seconds - before) / (now - then).as_secs_f64());
        }
        Usage { cpu: self.cores, memory: resident_bytes().unwrap_or_default() }
    }

    pub fn cgroup_limits(&mut self) -> CgroupLimits {
        if self.cgroup_read_at.elapsed() >= MAX_CGROUP_AGE {
            self.cgroup = limits_from(read);
            self.cgroup_read_at = Instant::now();
        }
        self.cgroup
    }
}

fn read(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

/// Returns the CPU time that the process has used, in user and kernel mode together.
pub(super) fn cpu_seconds() -> Option<f64> {
    let stat = read(Path::new("/proc/self/stat"))?;
    // The fields are counted from the end of the program's name, which may contain spaces.
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

pub(super) fn resident_bytes() -> Option<u64> {
    memory_figure("/proc/self/status", "VmRSS:")
}

/// Returns the memory that the machine's programs could still take.
pub(super) fn available_bytes() -> Option<u64> {
    memory_figure("/proc/meminfo", "MemAvailable:")
}

pub(super) fn total_bytes() -> Option<u64> {
    memory_figure("/proc/meminfo", "MemTotal:")
}

fn memory_figure(file: &str, label: &str) -> Option<u64> {
    let text = read(Path::new(file))?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// Returns the machine's load average of five minutes, divided by its cores.
pub(super) fn load_per_core() -> Option<f64> {
    let load: f64 = read(Path::new("/proc/loadavg"))?.split_whitespace().nth(1)?.parse().ok()?;
    Some(load / std::thread::available_parallelism().ok()?.get() as f64)
}

/// Finds the limits in the files of either version of cgroups. `read` returns a file's content.
fn limits_from(read: impl Fn(&Path) -> Option<String>) -> CgroupLimits {
    let membership = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    let mut folders: Vec<PathBuf> = Vec::new();
    // Each line is `id:controllers:path`. Version 2 has one tree, under no controller's name, and
    // version 1 has a tree for each controller.
    for (controllers, path) in membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let root = Path::new("/sys/fs/cgroup").join(controllers);
        folders.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|group| root.join(group)));
    }
    let numbers = |folder: &Path, files: &[&str]| -> Vec<f64> {
        let text: Vec<_> = files.iter().filter_map(|file| read(&folder.join(file))).collect();
        text.join(" ").split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let mut cores = Vec::new();
    let mut bytes = Vec::new();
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
    CgroupLimits { cores: cores.into_iter().reduce(f64::min), memory_bytes: bytes.into_iter().min() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the cores and bytes that are allowed on a machine with these paths and contents.
    fn limits(files: &[(&str, &str)]) -> (Option<f64>, Option<u64>) {
        let found =
            limits_from(|path| files.iter().find(|file| Path::new(file.0) == path).map(|file| file.1.into()));
        (found.cores, found.memory_bytes)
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
