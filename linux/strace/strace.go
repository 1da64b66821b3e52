// Package strace writes a system call, or a signal, in the notation of strace(1). It makes no call itself.
//
// A call's *prototype* (prototypes.go) gives each argument a *kind*: a number, a name from a list of
// constants (constants.go), or a pointer to a string, to data or to a structure (structures.go). What
// cannot be read is shown as its address. All that it writes is printable ASCII.
package strace

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/syscalls"
)

// DefaultLimit is how many bytes of data, or items of an array, are shown.
const DefaultLimit = 32

// Call is one that a thread has made.
type Call struct {
	ABI    *syscalls.ABI
	Number uint64
	Args   syscalls.Args
	Result uint64
	// Returned is false if there is no result, as after exit.
	Returned bool
	// Before and After read the caller's memory at the entry and at the return. Either may be nil.
	Before, After syscalls.Reader
	// Limit, unless it is 0, replaces DefaultLimit. Paths are always whole.
	Limit int
}

// Line is a call as text.
type Line struct {
	Name   string
	Args   []string
	Result string
}

// Head returns the call without its result.
func (l Line) Head() string { return l.Name + "(" + strings.Join(l.Args, ", ") + ")" }

func (l Line) String() string { return l.Head() + " = " + l.Result }

// Name returns that of a call, or its number if it has none.
func Name(abi *syscalls.ABI, number uint64) string {
	if name := abi.Name(number); name != "" {
		return name
	}
	return fmt.Sprintf("syscall_%#x", uint32(number))
}

// Paths returns the numbers of a call's arguments that point to strings.
func Paths(abi *syscalls.ABI, number uint64) (args []int) {
	for n, name := range prototypeOf(abi, number).args {
		if name == "path" {
			args = append(args, n)
		}
	}
	return args
}

// Format reads the memory that it needs, and no more.
func (c Call) Format() Line {
	p := &printer{c}
	p.Limit = cmp.Or(c.Limit, DefaultLimit)
	if c.ABI.WordSize == 4 {
		for n, arg := range c.Args {
			p.Args[n] = uint64(uint32(arg))
		}
		p.Result = uint64(int32(c.Result))
	}
	prototype := prototypeOf(c.ABI, c.Number)
	line := Line{Name: Name(c.ABI, c.Number), Args: make([]string, 0, len(prototype.args)), Result: p.result(prototype.result)}
	for n, kind := range prototype.args {
		if text := p.argument(kind, n); text != "" {
			line.Args = append(line.Args, text)
		}
	}
	return line
}

// printer is a Call whose numbers have been cut to the ABI's size.
type printer struct{ Call }

func (p *printer) succeeded() bool { return p.Returned && syscalls.Errno(p.Result) == 0 }

func (p *printer) result(kind string) string {
	switch errno := syscalls.Errno(p.Result); {
	case !p.Returned:
		return "?"
	case syscalls.Restarts(errno):
		return "? " + ErrorName(errno) + " (interrupted by a signal)"
	case errno != 0:
		text := []rune(errno.Error())
		text[0] = unicode.ToUpper(text[0])
		return fmt.Sprintf("-1 %s (%s)", ErrorName(errno), string(text))
	}
	if describe := results[kind]; describe != nil {
		return describe(p)
	}
	return strconv.FormatInt(int64(p.Result), 10)
}

// errorNames has those that x/sys lacks, or knows by the other of two names.
var errorNames = map[unix.Errno]string{
	unix.EOPNOTSUPP: "EOPNOTSUPP", unix.EDEADLK: "EDEADLK", unix.EUCLEAN: "EUCLEAN",
	512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK", 524: "ENOTSUPP",
}

// ErrorName returns such as ENOENT.
func ErrorName(errno unix.Errno) string {
	return cmp.Or(errorNames[errno], unix.ErrnoName(errno), "ERRNO_"+strconv.Itoa(int(errno)))
}

// results are the kinds of result that are not plain numbers.
var results = map[string]func(*printer) string{
	"hex":   func(p *printer) string { return hex(p.unsigned(p.Result)) },
	"mode":  func(p *printer) string { return octal(p.Result) },
	"fcntl": (*printer).fcntlResult,
	"poll":  (*printer).pollResult,
	"timeout": func(p *printer) string {
		if p.Result == 0 {
			return "0 (Timeout)"
		}
		return decimal(p.Result)
	},
}
