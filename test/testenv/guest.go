package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Guest returns the command that boots the kernel in BACKSTEP_TEST_KERNEL, with a busybox script as
// its first process. /busybox, /backstep and the files are all that it has. The console is the
// command's output, and port is QEMU's name for what the second serial port leads to.
func Guest(t testing.TB, script, port string, files ...string) *exec.Cmd {
	t.Helper()
	kernel := os.Getenv("BACKSTEP_TEST_KERNEL")
	if kernel == "" {
		Unavailable(t, "no guest kernel: set BACKSTEP_TEST_KERNEL to what .ci/guest-kernel prints")
	}
	qemu, busybox := Tool(t, "qemu-system-x86_64", "qemu-system-x86"), Tool(t, "busybox", "busybox-static")
	const pack = `root=$1; cp "$2" "$root/init"; shift 2; cp "$@" "$root"; cd "$root"; chmod +x init; ls | ./busybox cpio -o -H newc`
	archive, err := exec.Command("sh", append([]string{"-ec", pack, "sh", t.TempDir(), script, busybox, Backstep(t)}, files...)...).Output()
	Must(t, err)
	initrd := filepath.Join(t.TempDir(), "initrd")
	Must(t, os.WriteFile(initrd, archive, 0o600))
	return exec.Command(qemu, "-accel", "tcg", "-cpu", "max", "-m", "768", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "stdio", "-serial", port, "-kernel", kernel, "-initrd", initrd, "-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check")
}
