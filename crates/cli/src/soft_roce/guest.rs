//! One QEMU process.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use pinwire_os::process::ChildSetup;

use super::kernel::Kernel;
use super::{cache, initramfs, network, protocol, tool};

/// How much of the end of a console is kept, to explain a failure.
const CONSOLE_BYTES: usize = 6 << 10;

/// A panic or an oops restarts the kernel at once, which `-no-reboot` turns into QEMU's exit. The
/// timer check fails at random when the host is busy. The last three only save time.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 oops=panic no_timer_check \
                              mitigations=off rodata=off cryptomgr.notests";

/// What the guests of one job have in common.
pub(super) struct Machine {
    qemu: PathBuf,
    kernel: PathBuf,
    initramfs: File,
    mebibytes: u64,
    devices: u8,
    /// See [`Netem::words`](super::netem::Netem::words).
    netem: Vec<String>,
}

/// A running guest, which is killed when this is dropped or the thread that booted it ends.
pub(super) struct Guest {
    qemu: Child,
    console: Option<JoinHandle<String>>,
}

impl Machine {
    pub(super) fn prepare(
        kernel: Option<&Path>,
        mebibytes: u64,
        devices: u8,
        netem: Vec<String>,
    ) -> Result<Self> {
        ensure!(
            cfg!(target_arch = "x86_64"),
            "guests need an x86-64 host; make a device with `rdma link add rxe0 type rxe netdev NAME`"
        );
        let chosen = kernel.map(Kernel::at).transpose()?;
        let qemu = tool::find("qemu-system-x86_64", "qemu-system-x86")?;
        let kernel = chosen.map_or_else(cache::debian_kernel, Ok)?;
        let initramfs = initramfs::build(&kernel, !netem.is_empty())?;
        Ok(Self { qemu, kernel: kernel.image, initramfs, mebibytes, devices, netem })
    }

    /// How many each guest has.
    pub(super) fn devices(&self) -> u8 {
        self.devices
    }

    /// Starts guest `host`, and returns it with the socket that leads to its agent.
    pub(super) fn boot(&self, host: u8, cables: Vec<UnixDatagram>) -> Result<(Guest, UnixStream)> {
        let mut qemu = tool::command(&self.qemu);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        qemu.args(["-accel", if kvm_is_usable() { "kvm" } else { "tcg,thread=multi" }]);
        // A fifth level of page tables slows every emulated TLB miss.
        qemu.args(["-cpu", "max,la57=off", "-smp", "2", "-m", &format!("{}M", self.mebibytes)]);

        let initramfs = qemu.hand_over(self.initramfs.try_clone()?.into());
        let addresses: Vec<_> = (0..self.devices).map(|at| network::address(at, host)).collect();
        let (addresses, netem) = (addresses.join(","), self.netem.join(","));
        let identity =
            format!("guest_name=host{host} guest_addresses={addresses} guest_netem={netem}");
        qemu.arg("-kernel").arg(&self.kernel);
        qemu.args(["-initrd", &format!("/proc/self/fd/{initramfs}")]);
        qemu.args(["-append", &format!("{KERNEL_OPTIONS} {identity}")]);
        qemu.arg("-virtfs");
        qemu.arg("local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap");

        let (socket, theirs) = UnixStream::pair()?;
        let port = qemu.hand_over(theirs.into());
        qemu.args(["-chardev", &format!("socket,id=agent,fd={port}")]);
        qemu.args(["-device", "virtio-serial-pci,max_ports=2"]);
        qemu.args(["-device", &format!("virtserialport,chardev=agent,name={}", protocol::PORT)]);

        for (at, cable) in (0..).zip(cables) {
            let (cable, mac) = (qemu.hand_over(cable.into()), network::mac(at, host));
            qemu.args(["-netdev", &format!("dgram,id=cable{at},local.type=fd,local.str={cable}")]);
            qemu.args(["-device", &format!("virtio-net-pci,netdev=cable{at},romfile=,mac={mac}")]);
        }

        let (console, writer) = io::pipe()?;
        qemu.args(["-serial", "stdio"]).stdout(writer.try_clone()?).stderr(writer);
        let console = thread::Builder::new().spawn(move || tail(console))?;
        let qemu = qemu.spawn().with_context(|| format!("cannot run {}", self.qemu.display()))?;
        Ok((Guest { qemu, console: Some(console) }, socket))
    }
}

impl Guest {
    /// Ends the guest, and returns the last words of its kernel and of QEMU.
    pub(super) fn last_words(mut self) -> String {
        let console = self.console.take();
        drop(self);
        console.and_then(|console| console.join().ok()).unwrap_or_default()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // A guest writes nothing that lasts, so it needs no orderly shutdown.
        if self.qemu.kill().is_ok() {
            let _ = self.qemu.wait();
        }
    }
}

/// Some sandboxes offer a `/dev/kvm` on which a stock kernel does not boot. Their processors show
/// no virtualisation extension.
fn kvm_is_usable() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

fn tail(console: PipeReader) -> String {
    let mut kept = Vec::new();
    // After an error, what was read so far is still the best explanation.
    let _ = protocol::in_pieces(console, |piece| {
        kept.extend(piece.iter().filter(|&&byte| byte != b'\r'));
        kept.drain(..kept.len().saturating_sub(CONSOLE_BYTES));
        Ok(())
    });
    String::from_utf8_lossy(&kept).trim().to_owned()
}
