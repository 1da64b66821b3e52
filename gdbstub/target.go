package gdbstub

import (
	"io"
	"syscall"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub/internal/hostio"
)

// ID names a process or a thread. It is positive, and no two threads share one.
type ID int32

// Thread names a thread and its process.
type Thread struct{ PID, TID ID }

// Target is one or more processes under control. An error fails the client's request
// and the connection goes on, except that an error from Wait ends Serve.
type Target interface {
	// Threads lists the living threads, each process's oldest first.
	Threads() []Thread
	// Description describes the registers of a process.
	Description(pid ID) *arch.Description
	// ReadRegisters returns the values of the numbered registers, one after another. With an
	// *UnavailableError, it returns them all the same.
	ReadRegisters(thread Thread, numbers []int) ([]byte, error)
	WriteRegisters(thread Thread, numbers []int, values []byte) error
	// ReadMemory returns the count of bytes read; a short count comes with an error.
	ReadMemory(pid ID, addr arch.Addr, buffer []byte) (int, error)
	WriteMemory(pid ID, addr arch.Addr, data []byte) error

	// Resume starts the stopped threads that actions name, and leaves the others as they are.
	Resume(actions map[Thread]Action) error
	// Wait returns the next stop, whose own thread is then stopped. It returns false after Wake.
	Wait() (Stop, bool, error)
	// Wake makes the current or the next Wait return. Any goroutine may call it.
	Wake()
	// Interrupt makes a running thread report SIGINT, which the program does not see.
	Interrupt() error
	// Pause stops every thread. What they run into meanwhile is reported once they are resumed.
	Pause() error

	// Abilities says what else the target can do. The answer may change between calls.
	Abilities() *Abilities
}

// UnavailableError lists the registers whose values are not known, as in a history of control flow alone.
type UnavailableError struct{ Numbers []int }

func (*UnavailableError) Error() string { return "the register's value is not available" }

// Abilities are the optional parts of a Target. Each may be nil.
type Abilities struct {
	Breakpoints  Breakpoints
	Events       Events
	NonStop      NonStop
	Reverser     Reverser
	BranchTracer BranchTracer
	Processes    Processes
	Inspector    Inspector
	Locals       ThreadLocals
	Host         Host
	Archive      Archive
	StandIns     StandIns
	// BeforeCall is told of a thread whose registers the client has the server save, as lldb does to call a function.
	BeforeCall func(Thread)
	// FirstShown returns the thread that a client finds selected before any stop, where that need not be the first.
	FirstShown func() Thread
	// Monitor lists commands for gdb's `monitor`, beside the server's own.
	Monitor []MonitorCommand
}

// Breakpoints is the ability to break and to watch. Conditions and tracepoints are built on it.
// Removing what is not there succeeds. An exec drops them all; the child of a fork starts with none.
type Breakpoints interface {
	// SetBreakpoint inserts a breakpoint, or replaces the one of the same address and kind.
	SetBreakpoint(pid ID, breakpoint Breakpoint) error
	ClearBreakpoint(pid ID, addr arch.Addr, hardware bool) error
	SetWatchpoint(pid ID, watchpoint Watchpoint) error
	ClearWatchpoint(pid ID, watchpoint Watchpoint) error
}

// Breakpoint stops a thread before it executes the instruction at Addr, even one resumed there.
type Breakpoint struct {
	Addr     arch.Addr
	Hardware bool
	// Kind is the Z packet's, or 0 for a tracepoint. On 32-bit ARM, 2 and 3 say that the code is Thumb.
	Kind uint64
	// Hit, unless nil, decides whether the thread stops. It may read registers and memory.
	// It has no side effect when told that the target is replaying its history.
	Hit func(thread Thread, replaying bool) bool
	// Probe, unless nil, lets a 64-bit target do without some calls of Hit. Sampled gets its
	// samples, which may be later, but is in order with those calls.
	Probe   *agent.Probe
	Sampled func(thread Thread, replaying bool, sample *agent.Sample)
}

// Access is the kind of memory access that a watchpoint reports.
type Access uint8

// The kinds of access.
const (
	Write Access = 1 << iota
	Read
	ReadWrite = Read | Write
)

// Watchpoint stops a thread after an instruction that accesses Range.
type Watchpoint struct {
	Range  arch.Range
	Access Access
}

// Events is the ability to choose which happenings are stops.
type Events interface {
	SetEventPolicy(EventPolicy) error
	// CatchSyscalls picks the calls whose entry and return stop a process. Nil picks none.
	CatchSyscalls(pid ID, catch func(number int) bool) error
}

// EventPolicy applies to every process. Its zero value suits a client that asks for nothing.
type EventPolicy struct {
	// Pass are the signals that go to the program with no stop.
	Pass []syscall.Signal
	// DropOnDetach are the signals that a thread which is stopped with one does not get on detaching.
	DropOnDetach []syscall.Signal
	// Threads asks for ThreadCreated and ThreadExited.
	Threads bool
	// Clones, unless nil, picks the threads that stop with Cloned when they make a thread.
	Clones func(Thread) bool
	// ClaimTraps reports the program's own breakpoint instructions as HitBreakpoint.
	ClaimTraps bool
	// Execs says that the client loads the new program when it is told of an exec.
	Execs bool
	// NonStop says that the client lets threads run while others are stopped.
	NonStop bool
	// LibraryBreakpoint, unless 0, is a breakpoint at which the client only reads the list of libraries.
	LibraryBreakpoint arch.Addr
}

// NonStop is the ability to be inspected while some threads run.
type NonStop interface {
	Running(Thread) bool
	// Halt makes each of the threads that is running report a stop with no signal.
	Halt([]Thread) error
	// Poll is Wait without the waiting.
	Poll() (Stop, bool, error)
}

// Reverser is the ability to run backwards.
type Reverser interface {
	// Reverse starts going backwards: by one instruction of the thread if step is set, else to the
	// previous stop. With alone, other threads cause no stop. The result comes from Wait.
	Reverse(thread Thread, step, alone bool) error
}

// Processes is the ability to start and to end debugging a process.
type Processes interface {
	// Launch starts a program, and leaves it stopped before its first instruction.
	Launch(Program) (ID, error)
	// Attach stops a running process.
	Attach(pid ID) error
	// Attached reports whether the process came from Attach.
	Attached(pid ID) bool
	Detach(pid ID) error
	Kill(pid ID) error
}

// Program says what to launch, and how.
type Program struct {
	Path string
	// Args reach the program as they are. ShellArgs follows them, and is for the shell to expand.
	Args      []string
	ShellArgs string
	Env       []string
	// Dir is empty for the server's own working directory.
	Dir              string
	Shell, Randomize bool
}

// Inspector is the ability to tell what the operating system knows of a process.
type Inspector interface {
	Executable(pid ID) (string, error)
	Auxv(pid ID) ([]byte, error)
	// Libraries returns the dynamic loader's lists, one for each namespace, the default first.
	Libraries(pid ID) ([]Namespace, error)
	// LibrariesSlot returns where the loader stores the address of its first list: the value of DT_DEBUG.
	LibrariesSlot(pid ID) (arch.Addr, error)
	Mappings(pid ID) ([]Mapping, error)
	ThreadInfo(Thread) ThreadInfo
	// Siginfo is in the layout that the process itself uses.
	Siginfo(Thread) ([]byte, error)
	SetSiginfo(Thread, []byte) error
}

// Namespace is one struct r_debug, with its struct link_maps.
type Namespace struct {
	Addr      arch.Addr
	Libraries []Library
}

// Library is a struct link_map.
type Library struct {
	Name                   string
	LinkMap, Base, Dynamic arch.Addr
}

// Mapping is a stretch of mapped memory.
type Mapping struct {
	Range arch.Range
	// Permissions has those of the letters r, w and x that apply.
	Permissions string
	Name        string
}

// ThreadInfo describes a thread to people. Whatever is unknown is empty, or a Core of -1.
type ThreadInfo struct {
	Name string
	Core int
	// Handle is the thread's pthread_t.
	Handle []byte
}

// ThreadLocals is the ability to find thread-local variables, with symbols from the client.
type ThreadLocals interface {
	// WantedSymbols lists the symbols that are still unknown. Without the first, the others are not asked for.
	WantedSymbols(pid ID) []string
	DefineSymbol(pid ID, name string, addr arch.Addr)
	// LocalStorage returns the thread's block for a link map, or for the executable if that is 0.
	LocalStorage(thread Thread, linkMap arch.Addr) (arch.Addr, error)
}

// Host is the ability to show the server's machine: its files, and the tables of gdb's `info os`.
type Host interface {
	// Root returns the directory that a process sees as /, or nothing if it sees the server's.
	Root(pid ID) (string, error)
	// Table returns one kind of table, or for an empty kind the table of kinds. An unknown kind has no columns.
	Table(kind string) (columns []string, rows [][]string)
}

// Archive is the ability to show files, only to be read, in place of those of the server's machine.
type Archive interface {
	// Open returns nil if there is no such file.
	Open(path string) *io.SectionReader
}

// StandIn is shown in place of a file.
type StandIn = hostio.StandIn

// StandIns is the ability to show some files of a Host or an Archive otherwise than they are now.
type StandIns interface {
	// StandIn returns false for a path that has none.
	StandIn(path string) (StandIn, bool)
}

// MonitorCommand is a command for gdb's `monitor`.
type MonitorCommand struct {
	// Name is one or more words. The longest name that matches is run.
	Name string
	// Usage shows the arguments, and Help says in one line what the command does.
	Usage, Help string
	// Run is given the client's current thread, which is zero when there is no process.
	Run func(out io.Writer, current Thread, args []string) error
}
