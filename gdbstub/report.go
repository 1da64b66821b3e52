package gdbstub

import (
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// reporter writes stop replies, in all-stop and in non-stop mode.
type reporter struct {
	*link
	control *runControl
	threads *selection
	events  *eventFilter
}

func (r *reporter) register(t *table) {
	t.add("qThreadStopInfo", always, taking(r.threads.argument, r.describeThread)) // lldb's
}

func (r *reporter) describeThread(thread Thread) error {
	stop, known := r.control.stops[thread]
	if !known || !r.client.delve { // which takes the cause of every stop from here
		stop = r.control.standing(thread)
	}
	r.writeStop(&r.out, stop)
	return nil
}

// report writes a stop reply, and remembers it for when the client asks again.
func (r *reporter) report(out *wire.Reply, stop Stop) {
	r.control.remember(stop)
	switch {
	case stop.hasLivingThread() && !r.client.nonStop:
		r.threads.general, r.threads.named = stop.Thread, stop.Thread
	case stop.endsProcess():
		r.leaveProcess(stop.Thread.PID)
	}
	r.writeStop(out, stop)
}

// repeat answers `?` in all-stop mode.
func (r *reporter) repeat() {
	shown := r.control.latest.Thread
	if first := r.target.Abilities().FirstShown; first != nil && shown == (Thread{}) {
		shown = first()
	}
	thread, err := r.threads.find(shown)
	if err != nil {
		thread, err = r.threads.find(Thread{})
	}
	if err != nil {
		r.out.Text("W00")
		return
	}
	stop := r.control.standing(thread)
	if stop.Reason == Signalled && stop.Signal == 0 {
		stop = trapped(thread)
	}
	r.report(&r.out, stop)
}

// leaveProcess forgets the client's choices about a process that it knows to be gone.
func (r *reporter) leaveProcess(pid ID) {
	deleteThreads(r.events.threadOptions, pid)
	r.threads.forgetProcess(pid)
}

var watchNames = map[Access]string{Write: "watch", Read: "rwatch", ReadWrite: "awatch"}

// lldbReasons are the values of lldb's "reason" field.
var lldbReasons = map[Reason]string{
	Stepped: "trace", HitBreakpoint: "breakpoint", Forked: "fork", Vforked: "vfork", VforkDone: "vforkdone", Execed: "exec",
}

func (r *reporter) writeStop(out *wire.Reply, stop Stop) {
	switch stop.Reason {
	case Exited:
		r.writeEnd(out.Text("W").Byte(byte(stop.Code)), stop.Thread.PID)
	case Killed:
		r.writeEnd(out.Text("X").Byte(gdbSignal(stop.Signal)), stop.Thread.PID)
	case ThreadExited:
		r.writeThread(out.Text("w").Byte(byte(stop.Code)).Text(";"), stop.Thread)
	case NoneResumed:
		if r.client.noResumed {
			out.Text("N")
		} else {
			out.Text("E.every resumed thread has exited")
		}
	default:
		r.writeThreadStop(out, stop)
	}
}

func (r *reporter) writeEnd(out *wire.Reply, pid ID) {
	if r.client.multiprocess {
		out.Text(";process:").Number(uint64(pid))
	}
}

func (r *reporter) writeThreadStop(out *wire.Reply, stop Stop) {
	signal := syscall.SIGTRAP
	if stop.Reason == Signalled {
		signal = stop.Signal
	}
	if mark, isEnd := delveSignals[stop.Reason]; isEnd && r.client.delve {
		signal = mark
	}
	if r.options.Disabled.StopDetails {
		out.Text("S").Byte(gdbSignal(signal))
		return
	}
	r.writeCause(out.Text("T").Byte(gdbSignal(signal)), stop)
	if reason := lldbReasons[stop.Reason]; r.client.lldb && reason != "" {
		out.Text("reason:").Text(reason).Text(";")
	}
	// After an exec, the client may not yet know the size of the registers.
	if stop.Reason != Execed {
		r.writeExpedited(out, stop.Thread)
	}
	if !r.options.Disabled.StopThread {
		r.writeThread(out.Text("thread:"), stop.Thread).Text(";")
	}
}

// causeFields begin the fields of a stop reply that name its cause. Those with no value are whole.
var causeFields = map[Reason]string{
	SyscallEntry: "syscall_entry:", SyscallReturn: "syscall_return:", Forked: "fork:", Vforked: "vfork:", Cloned: "clone:",
	VforkDone: "vforkdone:;", ThreadCreated: "create:;", HistoryBegin: "replaylog:begin;", HistoryEnd: "replaylog:end;",
}

func (r *reporter) writeCause(out *wire.Reply, stop Stop) {
	switch stop.Reason {
	case HitBreakpoint:
		if stop.Hardware && r.client.hwbreak {
			out.Text("hwbreak:;")
		} else if !stop.Hardware && r.client.swbreak {
			out.Text("swbreak:;")
		}
	case HitWatchpoint:
		out.Printf("%s:%x;", watchNames[stop.Access], uint64(stop.Addr))
	case SyscallEntry, SyscallReturn:
		out.Text(causeFields[stop.Reason]).Number(uint64(uint32(stop.Syscall))).Text(";")
	case Forked, Vforked, Cloned:
		r.writeThread(out.Text(causeFields[stop.Reason]), stop.Child).Text(";")
	case Execed:
		if r.client.execEvents {
			out.Text("exec:").Hex([]byte(stop.Path)).Text(";")
		}
	default:
		out.Text(causeFields[stop.Reason])
	}
}

func (r *reporter) writeExpedited(out *wire.Reply, thread Thread) {
	description := r.target.Description(thread.PID)
	values, err := r.target.ReadRegisters(thread, description.Expedited)
	if err != nil {
		return // the thread is dying, and its end is the next stop
	}
	for _, n := range description.Expedited {
		size := description.Size(n)
		out.Byte(byte(n)).Text(":").Hex(values[:size]).Text(";")
		values = values[size:]
	}
}
