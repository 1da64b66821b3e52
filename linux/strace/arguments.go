package strace

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// argument shows argument n, or returns "" if it is to be left out. A kind is one of:
//
//	<NAME, >NAME   a structure that the call reads, or writes
//	NAME           a list of constants, a scalar, or a compound
func (p *printer) argument(kind string, n int) string {
	switch value := p.Args[n]; {
	case kind[0] == '<':
		return structures[kind[1:]].at(p, p.Before, value)
	case kind[0] == '>':
		return structures[kind[1:]].at(p, p.output(), value)
	case scalars[kind] != nil:
		return scalars[kind](value)
	case compounds[kind] != nil:
		return compounds[kind](p, n)
	default:
		return named(kind, uint64(uint32(value)))
	}
}

// output returns the memory that the call has written to, or nil if it has not.
func (p *printer) output() syscalls.Reader {
	if !p.succeeded() {
		return nil
	}
	return p.After
}

// scalars are the kinds that depend only on their own value.
var scalars = map[string]func(uint64) string{
	"-":      func(uint64) string { return "" },
	"int":    integer,
	"uint":   func(value uint64) string { return decimal(uint64(uint32(value))) },
	"size":   decimal,
	"hex":    hex,
	"ptr":    pointer,
	"mode":   octal,
	"type":   fileMode,
	"signal": func(value uint64) string { return SignalName(unix.Signal(int32(value))) },
	"dirfd": func(value uint64) string {
		if int32(value) == unix.AT_FDCWD {
			return "AT_FDCWD"
		}
		return integer(value)
	},
	"cloneflags": cloneFlags,
	"futexop":    futexOperation,
}

// compounds are the kinds that depend on the ABI, on memory, on other arguments or on the result.
var compounds map[string]func(p *printer, n int) string

func init() { // some of them lead back to argument
	compounds = map[string]func(p *printer, n int) string{
		"long": func(p *printer, n int) string { return p.signed(p.Args[n]) },
		// A 32-bit program passes 64 bits in two arguments, the low half first or last.
		"low":  func(p *printer, n int) string { return strconv.FormatInt(int64(p.Args[n+1]<<32|p.Args[n]), 10) },
		"high": func(p *printer, n int) string { return strconv.FormatInt(int64(p.Args[n]<<32|p.Args[n+1]), 10) },
		"path": func(p *printer, n int) string { return text(p.Before, p.Args[n], syscalls.MaxPath) },
		// These are followed by their sizes.
		"sent":     func(p *printer, n int) string { return p.data(p.Before, p.Args[n], p.Args[n+1]) },
		"received": func(p *printer, n int) string { return p.data(p.output(), p.Args[n], min(p.Result, p.Args[n+1])) },
		"sentv":    func(p *printer, n int) string { return p.iovecs(p.Before, p.Args[n], p.Args[n+1], ^uint64(0)) },
		"receivedv": func(p *printer, n int) string {
			return p.iovecs(p.output(), p.Args[n], p.Args[n+1], p.Result)
		},
		"address": func(p *printer, n int) string { return p.address(p.Before, p.Args[n], p.Args[n+1]) },
		"pollfds": func(p *printer, n int) string {
			return structures["pollfd"].array(p, p.Before, p.Args[n], uint64(uint32(p.Args[n+1])))
		},
		"gotpath":     func(p *printer, n int) string { return text(p.output(), p.Args[n], syscalls.MaxPath) },
		"gotlink":     (*printer).link,
		"gotaddress":  (*printer).receivedAddress,
		"epollevents": func(p *printer, n int) string { return p.epollEvent().array(p, p.output(), p.Args[n], p.Result) },
		"epollevent":  func(p *printer, n int) string { return p.epollEvent().at(p, p.Before, p.Args[n]) },
		"stat":        func(p *printer, n int) string { return p.stat().at(p, p.output(), p.Args[n]) },
		"fdset":       (*printer).descriptorSet,
		"argv":        (*printer).argv,
		"envp":        (*printer).envp,
		"openflags":   func(p *printer, n int) string { return p.openFlags(p.Args[n]) },
		"createmode":  (*printer).createMode,
		"waitstatus":  (*printer).waitStatus,
		"sockopt":     (*printer).socketOption,
		"optval":      (*printer).optionValue,
		"protocol":    (*printer).protocol,
		"remapto":     (*printer).remapTo,
		"fcntlarg":    byOperation("fcntl", fcntlArguments, "hex"),
		"ioctlarg":    byOperation("ioctl", ioctlArguments, "hex"),
		"prctlarg":    byOperation("prctl", prctlArguments, "hex hex hex hex"),
		"futexarg":    (*printer).futexArguments,
	}
}

// rest shows the arguments from n on.
func (p *printer) rest(kinds string, n int) string {
	var shown []string
	for i, kind := range strings.Fields(kinds) {
		if text := p.argument(kind, n+i); text != "" {
			shown = append(shown, text)
		}
	}
	return strings.Join(shown, ", ")
}

// byOperation is for the arguments that follow an operation's, and whose kinds depend on that.
func byOperation(list string, kinds map[string]string, otherwise string) func(*printer, int) string {
	return func(p *printer, n int) string {
		if chosen, known := kinds[named(list, uint64(uint32(p.Args[n-1])))]; known {
			return p.rest(chosen, n)
		}
		return p.rest(otherwise, n)
	}
}

var fcntlArguments = byName(map[string]string{
	"":          "F_GETFD F_GETFL F_GETOWN F_GETSIG F_GETLEASE F_GETPIPE_SZ F_GET_SEALS",
	"int":       "F_DUPFD F_DUPFD_CLOEXEC F_SETOWN F_SETPIPE_SZ",
	"fdflags":   "F_SETFD",
	"openflags": "F_SETFL",
	"signal":    "F_SETSIG",
	"seals":     "F_ADD_SEALS",
	"<flock":    "F_SETLK F_SETLKW F_OFD_SETLK F_OFD_SETLKW",
	">flock":    "F_GETLK F_OFD_GETLK",
})

var ioctlArguments = byName(map[string]string{
	"":         "FIOCLEX FIONCLEX TIOCNOTTY",
	"<int":     "FIONBIO FIOASYNC TIOCSPGRP TIOCSPTLCK",
	">int":     "FIONREAD TIOCGPGRP TIOCGPTN TIOCOUTQ TIOCGSID",
	"<winsize": "TIOCSWINSZ",
	">winsize": "TIOCGWINSZ",
})

var prctlArguments = byName(map[string]string{
	"":        "PR_GET_DUMPABLE PR_GET_KEEPCAPS PR_GET_SECCOMP PR_GET_TIMERSLACK",
	"int":     "PR_SET_DUMPABLE PR_SET_KEEPCAPS PR_CAPBSET_READ PR_CAPBSET_DROP PR_SET_CHILD_SUBREAPER PR_SET_TIMERSLACK PR_SET_PTRACER",
	"signal":  "PR_SET_PDEATHSIG",
	"path":    "PR_SET_NAME",
	"gotpath": "PR_GET_NAME",
})

var futexKinds = byName(map[string]string{
	"":                        "FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI",
	"uint":                    "FUTEX_WAKE",
	"- <timespec":             "FUTEX_LOCK_PI FUTEX_LOCK_PI2",
	"uint <timespec":          "FUTEX_WAIT",
	"uint <timespec - bitset": "FUTEX_WAIT_BITSET",
	"uint <timespec ptr":      "FUTEX_WAIT_REQUEUE_PI",
	"uint - - bitset":         "FUTEX_WAKE_BITSET",
	"uint uint ptr":           "FUTEX_REQUEUE",
	"uint uint ptr uint":      "FUTEX_CMP_REQUEUE FUTEX_CMP_REQUEUE_PI FUTEX_WAKE_OP",
})

const futexPrivate, futexRealtime = 128, 256

func futexCommand(op uint64) string {
	return named("futex", uint64(uint32(op))&^(futexPrivate|futexRealtime))
}

func futexOperation(op uint64) string {
	name := futexCommand(op)
	if op&futexPrivate != 0 {
		name += "_PRIVATE"
	}
	if op&futexRealtime != 0 {
		name += "|FUTEX_CLOCK_REALTIME"
	}
	return name
}

func (p *printer) futexArguments(n int) string {
	kinds, known := futexKinds[futexCommand(p.Args[n-1])]
	if !known {
		kinds = "hex hex hex hex"
	}
	if strings.HasSuffix(p.ABI.Name(p.Number), "_time64") {
		kinds = widenTimes(kinds)
	}
	return p.rest(kinds, n)
}

func (p *printer) isARM() bool { return p.ABI == syscalls.ARM || p.ABI == syscalls.ARM64 }

func (p *printer) openFlags(value uint64) string {
	if p.isARM() {
		return named("armopen", uint64(uint32(value)))
	}
	return named("x86open", uint64(uint32(value)))
}

func (p *printer) createMode(n int) string {
	const temporary = 0o20000000
	if p.Args[n-1]&(unix.O_CREAT|temporary) == 0 {
		return ""
	}
	return octal(p.Args[n])
}

func fileMode(mode uint64) string {
	if mode&^0o777 == 0 {
		return octal(mode)
	}
	return named("filetype", uint64(uint16(mode))&^0o777) + "|" + octal(mode&0o777)
}

func cloneFlags(flags uint64) string {
	signal := unix.Signal(flags & unix.CSIGNAL)
	switch others := named("clone", flags&^unix.CSIGNAL); {
	case signal == 0:
		return others
	case others == "0":
		return SignalName(signal)
	default:
		return others + "|" + SignalName(signal)
	}
}

func (p *printer) remapTo(n int) string {
	if p.Args[n-1]&unix.MREMAP_FIXED == 0 {
		return ""
	}
	return pointer(p.Args[n])
}

// link is a path that has no zero at its end.
func (p *printer) link(n int) string {
	if path := read(p.output(), p.Args[n], int(min(p.Result, syscalls.MaxPath))); path != nil {
		return Quote(path)
	}
	return pointer(p.Args[n])
}

// pointers reads an array that ends with NULL, up to a count. It reports false if that cannot be read.
func (p *printer) pointers(addr uint64, most int) (all []uint64, ok bool) {
	for size := p.ABI.WordSize; len(all) < most; addr += uint64(size) {
		word := read(p.Before, addr, size)
		if word == nil || arch.Word(word) == 0 {
			return all, word != nil
		}
		all = append(all, arch.Word(word))
	}
	return all, true
}

func (p *printer) argv(n int) string {
	words, ok := p.pointers(p.Args[n], p.Limit+1)
	if !ok {
		return pointer(p.Args[n])
	}
	return p.list(uint64(len(words)), func(i uint64) string { return text(p.Before, words[i], p.Limit) })
}

func (p *printer) envp(n int) string {
	const most = 1 << 16
	words, ok := p.pointers(p.Args[n], most)
	if !ok || len(words) == most {
		return pointer(p.Args[n])
	}
	return fmt.Sprintf("%s /* %d vars */", pointer(p.Args[n]), len(words))
}

// iovecs shows the first total bytes of what an array of them names.
func (p *printer) iovecs(memory syscalls.Reader, addr, count, total uint64) string {
	return structure{2, 0, func(f fields) string {
		used := min(f.word(1), total)
		total -= used
		return fmt.Sprintf("{iov_base=%s, iov_len=%d}", p.data(memory, f.word(0), used), f.word(1))
	}}.array(p, memory, addr, count)
}

// descriptorSet is one of select's, whose first argument is their size.
func (p *printer) descriptorSet(n int) string {
	const most = 1 << 20
	count := int(min(uint32(p.Args[0]), most))
	set := read(p.Before, p.Args[n], (count+7)/8)
	if set == nil {
		return pointer(p.Args[n])
	}
	var members []string
	for fd := range count {
		if set[fd/8]>>(fd%8)&1 != 0 {
			members = append(members, strconv.Itoa(fd))
		}
	}
	return "[" + strings.Join(members, " ") + "]"
}

func (p *printer) fcntlResult() string {
	switch operation := named("fcntl", uint64(uint32(p.Args[1]))); {
	case operation == "F_GETFL":
		return fmt.Sprintf("%s (flags %s)", hex(p.Result), p.openFlags(p.Result))
	case operation == "F_GETFD" && p.Result != 0:
		return fmt.Sprintf("%s (flags %s)", hex(p.Result), named("fdflags", p.Result))
	}
	return decimal(p.Result)
}

func (p *printer) pollResult() string {
	const size, most = 8, 1 << 20
	if p.Result == 0 {
		return "0 (Timeout)"
	}
	var ready []string
	for data := read(p.After, p.Args[0], size*int(min(uint32(p.Args[1]), most))); len(data) > 0; data = data[size:] {
		if f := (fields{bytes: data}); f.u16(6) != 0 {
			ready = append(ready, fmt.Sprintf("{fd=%s, revents=%s}", integer(f.u32(0)), named("poll", f.u16(6))))
		}
	}
	if ready == nil {
		return decimal(p.Result)
	}
	return fmt.Sprintf("%d (%s)", p.Result, p.list(uint64(len(ready)), func(i uint64) string { return ready[i] }))
}
