//! Child processes, folders and ports that go away with this process.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::eventually;

/// Cleans up after this process even when it is killed: statics are never dropped, but the kernel
/// always closes the pipe that the watchdog reads.
struct Reaper {
    /// Leads the process group that every child joins.
    leader: Child,
    _watchdog: Child,
    root: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("relsync-lab-").tempdir();
    let root = root.expect("create a temporary folder").keep();
    let detached = |command: &mut Command| {
        let command = command.process_group(0).stdin(Stdio::piped());
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.expect("start the lab's watchdog")
    };
    let leader = detached(&mut Command::new("cat"));
    let script = r#"trap '' INT TERM HUP; read _; kill -s KILL -- "-$1"; sleep 1; rm -rf "$2""#;
    let group = leader.id().to_string();
    let _watchdog = detached(
        Command::new("sh")
            .args(["-c", script, "sh", &group])
            .arg(&root),
    );
    Reaper {
        leader,
        _watchdog,
        root,
    }
});

/// Starts a child that cannot outlive this process.
#[track_caller]
pub(crate) fn spawn(command: &mut Command) -> Child {
    match command
        .process_group(REAPER.leader.id().cast_signed())
        .spawn()
    {
        Ok(child) => child,
        Err(error) => panic!("cannot start {command:?}: {error}"),
    }
}

/// A size in KiB from a running process's `/proc/PID/status`, such as `VmHWM` or `RssAnon`.
pub fn memory_kib(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    size.trim_end_matches("kB").trim().parse().ok()
}

/// A new empty folder, removed when this process ends.
pub fn scratch_dir(label: &str) -> PathBuf {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let dir = REAPER.root.join(format!("{label}-{number}"));
    fs::create_dir_all(&dir).expect("create a scratch folder");
    dir
}

/// Writes `(relative path, text)` pairs below `dir`, creating folders as needed.
pub fn write_files(dir: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, text))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }
}

/// A loopback TCP port that stays ours while its server is down.
///
/// It lies below the range that the kernel hands to outgoing connections, and holding the UDP port
/// of the same number keeps other labs on this machine away from it.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    for _ in 0..1000 {
        let address = ("127.0.0.1", fastrand::u16(20000..32000));
        if let Ok(claim) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            CLAIMS.lock().expect("port claims").push(claim);
            return address.1;
        }
    }
    panic!("no free loopback port");
}

/// A background process whose output goes to a log file. Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending its stdout and stderr to `log`.
    #[track_caller]
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let open = || {
            File::options()
                .create(true)
                .append(true)
                .open(log)
                .expect("open a log")
        };
        let child = spawn(command.stdin(Stdio::null()).stdout(open()).stderr(open()));
        Self {
            child,
            log: log.to_owned(),
        }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything written to the log so far.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// Sends a signal, such as `Signal::TERM` or `Signal::STOP`.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a child")
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.exit_status())
    }

    /// Waits until `ready`, failing at once, with the log, if the process ends first.
    #[track_caller]
    pub fn wait_ready(&mut self, name: &str, mut ready: impl FnMut() -> bool) {
        eventually(&format!("{name} is ready"), || {
            if let Some(status) = self.exit_status() {
                panic!("{name} ended with {status}:\n{}", tail(&self.log(), 30));
            }
            ready().then_some(()).ok_or_else(|| tail(&self.log(), 30))
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
