package syscalls

import (
	"embed"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:generate numbers/generate
//go:embed numbers/*.txt
var numbers embed.FS

// MaxCalls is more than the number of any call.
const MaxCalls = 512

// ABI is one architecture's numbering of the calls.
type ABI struct {
	// WordSize is that of a pointer and of a long.
	WordSize int
	names    func() []string // by number
	rows     func() []Call
}

// The ABIs.
var (
	AMD64 = newABI("amd64", 8, rowOf)
	I386  = newABI("386", 4, narrowRowOf)
	ARM64 = newABI("arm64", 8, rowOf)
	ARM   = newABI("arm", 4, narrowRowOf)
)

// Host returns the ABI of this machine's 32-bit or 64-bit programs.
func Host(is32Bit bool) *ABI {
	switch isARM := strings.HasPrefix(runtime.GOARCH, "arm"); {
	case isARM && is32Bit:
		return ARM
	case isARM:
		return ARM64
	case is32Bit:
		return I386
	}
	return AMD64
}

func newABI(name string, wordSize int, row func(string) Call) *ABI {
	names := sync.OnceValue(func() []string {
		names := make([]string, MaxCalls)
		list, _ := numbers.ReadFile("numbers/" + name + ".txt") // it is embedded
		for line := range strings.Lines(string(list)) {
			digits, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			number, _ := strconv.Atoi(digits)
			names[number] = name
		}
		return names
	})
	return &ABI{wordSize, names, sync.OnceValue(func() []Call {
		rows := make([]Call, MaxCalls)
		for number, name := range names() {
			if name != "" {
				rows[number] = row(name)
			}
		}
		return rows
	})}
}

// Name returns the kernel's name for a call, whereas a variant's row has that of the call that it is like. It is empty for an unknown one.
func (a *ABI) Name(number uint64) string {
	if names := a.names(); uint32(number) < uint32(len(names)) {
		return names[uint32(number)]
	}
	return ""
}

func rowOf(name string) Call {
	call := table[name]
	call.Name = name
	return call
}

// narrowCalls are those whose rows hold for 32-bit programs too: they have the same arguments,
// and structures that are no larger. A variant goes by the name of its row.
var narrowCalls = strings.Fields(`restart_syscall exit fork vfork clone clone3 wait4 read write writev openat close pause
	poll select pselect6 epoll_wait epoll_pwait nanosleep clock_nanosleep rt_sigprocmask futex`)

var narrowVariants = map[string]string{
	"_newselect": "select", "clock_nanosleep_time64": "clock_nanosleep", "futex_time64": "futex",
}

func narrowRowOf(name string) Call {
	switch {
	case narrowVariants[name] != "":
		return rowOf(narrowVariants[name])
	case name == "select": // has its arguments in memory
		return Call{Name: "old_select"}
	case slices.Contains(narrowCalls, name):
		return rowOf(name)
	}
	return Call{Name: name}
}

// Lookup describes a call with these arguments. Like the kernel, it ignores the high half of number.
func (a *ABI) Lookup(number uint64, args Args) Call {
	rows := a.rows()
	if uint32(number) >= uint32(len(rows)) {
		return Call{}
	}
	row := &rows[uint32(number)]
	if uint32(args[row.flagsArg])&row.unknownFlags != 0 {
		return Call{Name: row.Name}
	}
	if row.choose == nil {
		return *row
	}
	call := row.choose(args)
	call.Name = row.Name
	return call
}

// Number returns the number of a call, or -1 if the ABI lacks it.
func (a *ABI) Number(name string) int {
	return slices.IndexFunc(a.rows(), func(c Call) bool { return c.Name == name })
}
