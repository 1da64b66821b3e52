// Package privilege finds which condition made the kernel refuse us something.
package privilege

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Has reports whether this process has a capability in its own user namespace.
func Has(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// HasGlobally is Has for what concerns the whole machine, where a container's own root counts for nothing.
func HasGlobally(capability int) bool { return Has(capability) && !inUserNamespace() }

func inUserNamespace() bool {
	const initial = "user:[4026531837]" // PROC_USER_INIT_INO
	namespace, err := os.Readlink("/proc/self/ns/user")
	return err == nil && namespace != initial
}

// Lack says why HasGlobally is false, and what to do about it.
func Lack(name string) string {
	switch {
	case inUserNamespace():
		return "backstep is in a user namespace, where nobody has CAP_" + name + " over the kernel; run as root outside it"
	case os.Geteuid() == 0:
		return "this root lacks CAP_" + name + "; in a container, add --cap-add=" + name
	}
	return "this user lacks CAP_" + name + "; run as root"
}

// Sysctl returns a number under /proc/sys/kernel, or 0 if there is none.
func Sysctl(name string) (value int, exists bool) {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name) // then there is no number
	value, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return value, err == nil
}

// Filtered reports whether seccomp refuses a system call. It makes the call with arguments for which the kernel itself gives usual.
func Filtered(number, first uintptr, usual unix.Errno) bool {
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err == nil && mode == 0 {
		return false
	}
	_, _, errno := unix.Syscall6(number, first, 0, 0, 0, 0, 0)
	return errno != usual
}

// FilterAdvice is what to say of a call that is Filtered.
func FilterAdvice(call string) string {
	return "a seccomp filter forbids " + call + "; allow it there, or start the container with --security-opt seccomp=unconfined"
}

// Tracer returns the thread that traces this process, or 0.
func Tracer() int {
	status, _ := os.ReadFile("/proc/self/status") // then there is none
	var tid int
	if _, rest, ok := strings.Cut(string(status), "TracerPid:"); ok {
		_, _ = fmt.Sscan(rest, &tid)
	}
	return tid
}

var chosenMode = regexp.MustCompile(`\[(\w+)\]`)

// LockedDown reports whether the kernel is in the lockdown that forbids tracing it.
func LockedDown() bool {
	modes, _ := os.ReadFile("/sys/kernel/security/lockdown") // absent without that module
	mode := chosenMode.FindSubmatch(modes)
	return mode != nil && string(mode[1]) == "confidentiality"
}

// LockdownAdvice is what to say if the kernel is LockedDown.
const LockdownAdvice = "the kernel is in lockdown (confidentiality); boot it with lockdown=integrity, or without Secure Boot"

// ModuleAdvice is what to say when no other cause is found.
const ModuleAdvice = "a security module, such as SELinux or AppArmor, or the sandbox forbids it; the audit log names the rule"
