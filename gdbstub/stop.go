package gdbstub

import (
	"syscall"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// Action says how one thread is to run.
type Action struct {
	// Step stops the thread after one instruction, or once its pc has left Range if that is not empty.
	Step  bool
	Range arch.Range
	// Signal is delivered first unless it is 0.
	Signal syscall.Signal
}

// Reason says why a thread stopped.
type Reason uint8

// The reasons for a stop, with the fields of Stop that each fills in.
const (
	Stepped       Reason = iota
	HitBreakpoint        // Hardware; the pc is the breakpoint's address
	HitWatchpoint        // Access, Addr
	Signalled            // Signal, which is 0 after Halt
	SyscallEntry         // Syscall
	SyscallReturn        // Syscall
	Forked               // Child, now a stopped process of the target
	Vforked              // Child, likewise
	VforkDone
	Cloned // Child, a new thread that is stopped too
	Execed // Path
	ThreadCreated
	ThreadExited // Code
	NoneResumed  // every resumed thread has exited, and others remain
	Exited       // Code; the process is gone
	Killed       // Signal; the process is gone
	HistoryBegin
	HistoryEnd
	Remark // nothing has stopped: there is only a Message
)

// Stop is something that the client is to be told of.
type Stop struct {
	Reason   Reason
	Thread   Thread
	Signal   syscall.Signal
	Code     int
	Syscall  int
	Hardware bool
	Access   Access
	Addr     arch.Addr
	Child    Thread
	Path     string
	// Message, unless empty, is shown to the user first.
	Message string
}

func (s *Stop) endsProcess() bool { return s.Reason == Exited || s.Reason == Killed }

func (s *Stop) hasLivingThread() bool {
	return !s.endsProcess() && s.Reason != ThreadExited && s.Reason != NoneResumed && s.Reason != Remark
}

// trapped is the stop of a thread that has just come under control.
func trapped(thread Thread) Stop {
	return Stop{Reason: Signalled, Thread: thread, Signal: syscall.SIGTRAP}
}

var watchNames = map[Access]string{Write: "watch", Read: "rwatch", ReadWrite: "awatch"}

// lldbReasons are the values of lldb's "reason" field.
var lldbReasons = map[Reason]string{
	Stepped: "trace", HitBreakpoint: "breakpoint", Forked: "fork", Vforked: "vfork", VforkDone: "vforkdone", Execed: "exec",
}

func (s *session) writeStop(out *wire.Reply, stop Stop) {
	switch stop.Reason {
	case Exited:
		s.writeEnd(out.Text("W").Byte(byte(stop.Code)), stop.Thread.PID)
	case Killed:
		s.writeEnd(out.Text("X").Byte(gdbSignal(stop.Signal)), stop.Thread.PID)
	case ThreadExited:
		s.writeThread(out.Text("w").Byte(byte(stop.Code)).Text(";"), stop.Thread)
	case NoneResumed:
		if s.client.noResumed {
			out.Text("N")
		} else {
			out.Text("E.every resumed thread has exited")
		}
	default:
		s.writeThreadStop(out, stop)
	}
}

func (s *session) writeEnd(out *wire.Reply, pid ID) {
	if s.client.multiprocess {
		out.Text(";process:").Number(uint64(pid))
	}
}

func (s *session) writeThreadStop(out *wire.Reply, stop Stop) {
	signal := syscall.SIGTRAP
	if stop.Reason == Signalled {
		signal = stop.Signal
	}
	if s.options.Disabled.StopDetails {
		out.Text("S").Byte(gdbSignal(signal))
		return
	}
	s.writeCause(out.Text("T").Byte(gdbSignal(signal)), stop)
	if reason := lldbReasons[stop.Reason]; s.client.lldb && reason != "" {
		out.Text("reason:").Text(reason).Text(";")
	}
	// After an exec, the client may not yet know the size of the registers.
	if stop.Reason != Execed {
		s.writeExpedited(out, stop.Thread)
	}
	if !s.options.Disabled.StopThread {
		s.writeThread(out.Text("thread:"), stop.Thread).Text(";")
	}
}

var plainCauses = map[Reason]string{
	VforkDone: "vforkdone:;", ThreadCreated: "create:;", HistoryBegin: "replaylog:begin;", HistoryEnd: "replaylog:end;",
}

func (s *session) writeCause(out *wire.Reply, stop Stop) {
	switch stop.Reason {
	case HitBreakpoint:
		if stop.Hardware && s.client.hwbreak {
			out.Text("hwbreak:;")
		} else if !stop.Hardware && s.client.swbreak {
			out.Text("swbreak:;")
		}
	case HitWatchpoint:
		out.Printf("%s:%x;", watchNames[stop.Access], uint64(stop.Addr))
	case SyscallEntry:
		out.Printf("syscall_entry:%x;", uint32(stop.Syscall))
	case SyscallReturn:
		out.Printf("syscall_return:%x;", uint32(stop.Syscall))
	case Forked:
		s.writeThread(out.Text("fork:"), stop.Child).Text(";")
	case Vforked:
		s.writeThread(out.Text("vfork:"), stop.Child).Text(";")
	case Cloned:
		s.writeThread(out.Text("clone:"), stop.Child).Text(";")
	case Execed:
		if s.client.execEvents {
			out.Text("exec:").Hex([]byte(stop.Path)).Text(";")
		}
	default:
		out.Text(plainCauses[stop.Reason])
	}
}

func (s *session) writeExpedited(out *wire.Reply, thread Thread) {
	description := s.target.Description(thread.PID)
	values, err := s.target.ReadRegisters(thread, description.Expedited)
	if err != nil {
		return // the thread is dying, and its end is the next stop
	}
	for _, n := range description.Expedited {
		size := description.Size(n)
		out.Byte(byte(n)).Text(":").Hex(values[:size]).Text(";")
		values = values[size:]
	}
}
