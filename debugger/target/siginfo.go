package target

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
)

// Siginfo returns the signal that a thread is stopped with, as its process would see it.
func (i inspector) Siginfo(thread gdbstub.Thread) ([]byte, error) {
	return ask(i.table, thread.PID, func(p *process) ([]byte, error) {
		wide, err := p.Engine.Siginfo(p.tid(thread))
		if !p.isCompat() {
			return wide[:], err
		}
		narrow := make([]byte, len(wide))
		for _, f := range siginfoFields(&wide) {
			copy(narrow[f.narrow:], wide[f.wide:][:f.size])
		}
		return narrow, err
	})
}

// SetSiginfo is the inverse of Siginfo.
func (i inspector) SetSiginfo(thread gdbstub.Thread, data []byte) error {
	return i.table.with(thread.PID, func(p *process) error {
		var given ptrace.Siginfo
		copy(given[:], data)
		wide := given
		if p.isCompat() {
			clear(wide[:])
			for _, f := range siginfoFields(&given) {
				copy(wide[f.wide:], given[f.narrow:][:f.size])
			}
		}
		defer p.calls.afterSiginfoWrite(p.tid(thread), wide)
		return p.Engine.SetSiginfo(p.tid(thread), wide)
	})
}

// isCompat reports whether the program has narrower words than the stub, and so another siginfo_t.
func (p *program) isCompat() bool { return p.is32Bit && bits.UintSize == 64 }

// siginfoField is where some bytes lie in the 64-bit and the 32-bit siginfo_t.
type siginfoField struct{ wide, narrow, size int }

var (
	siginfoHeader = siginfoField{0, 0, 12}
	senderFields  = []siginfoField{siginfoHeader, {16, 12, 12}}             // pid, uid, value
	faultFields   = []siginfoField{siginfoHeader, {16, 12, 4}, {32, 20, 4}} // addr, pkey
	kernelFields  = map[unix.Signal][]siginfoField{
		unix.SIGILL: faultFields, unix.SIGFPE: faultFields, unix.SIGSEGV: faultFields, unix.SIGBUS: faultFields, unix.SIGTRAP: faultFields,
		unix.SIGCHLD: {siginfoHeader, {16, 12, 12}, {32, 24, 4}, {40, 28, 4}}, // pid, uid, status, utime, stime
		unix.SIGPOLL: {siginfoHeader, {16, 12, 4}, {24, 16, 4}},               // band, fd
		unix.SIGSYS:  {siginfoHeader, {16, 12, 4}, {24, 16, 8}},               // call_addr, syscall, arch
	}
)

// siginfoFields looks only at the header, which the two layouts share.
func siginfoFields(info *ptrace.Siginfo) []siginfoField {
	if fields := kernelFields[info.Signal()]; fields != nil && info.Code() > 0 {
		return fields
	}
	return senderFields
}
