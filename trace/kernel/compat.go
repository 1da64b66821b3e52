package kernel

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/trace/report"
)

// A 64-bit kernel raises no syscalls event for a 32-bit program, but it does raise those of raw_syscalls.
// So these are sampled, and each record is rewritten as the one that was asked for.

// Sampling is a trace event for the caller to sample in one process.
type Sampling struct {
	Format             *ftrace.Format
	Filter             string
	Stack, KernelStack bool
	// standsFor has the events that raw_syscalls replaces, by the number of the call.
	standsFor map[int64]standIn
}

type standIn struct {
	Tracepoint
	filter *cexpr.Node // or nil
	isRaw  bool
}

// needsStandIns reports whether a process's system calls can be seen only through raw_syscalls.
func needsStandIns(is32Bit bool) bool {
	return is32Bit && ftrace.Is64Bit()
}

// narrowSuffix is what the name of a 32-bit call may have beyond that of the 64-bit one with the same arguments.
var narrowSuffix = regexp.MustCompile(`^(\w+)_time64$|^(\w+[gu]id|\w*chown|[gs]etgroups)32$|^(fcntl|f?truncate|clock_[gs]ettime|timer\w*ttime)64$`)

// eventNames has the calls whose events are named otherwise.
var eventNames = map[string]string{"fstat64": "newfstat", "fstatat64": "newfstatat", "uname": "newuname", "ugetrlimit": "getrlimit", "sendfile": "sendfile64"}

func eventName(call string) string {
	if name, ok := eventNames[call]; ok {
		return name
	}
	return narrowSuffix.ReplaceAllString(call, "$1$2$3")
}

// standIns returns the samplings that give a 32-bit process the syscalls events of a plan.
func (p *plan) standIns(fs *ftrace.FS) (all []Sampling, err error) {
	const longestFilter = 32
	for _, phase := range []string{"sys_enter", "sys_exit"} {
		s := Sampling{standsFor: map[int64]standIn{}}
		s.Format, err = fs.Format("raw_syscalls:" + phase)
		if err != nil {
			return nil, err
		}
		var tests []string
		for number := range int64(syscalls.MaxCalls) {
			wanted, ok := p.standIn(s.Format, syscalls.Host(true).Name(uint64(number)))
			if !ok {
				continue
			}
			wanted.filter, err = parseFilter(wanted.Filter)
			if err != nil {
				return nil, fmt.Errorf("the filter of %s in a 32-bit program: %w", wanted.Format.Name, err)
			}
			s.standsFor[number] = wanted
			s.Stack, s.KernelStack = s.Stack || wanted.Request.Stack, s.KernelStack || wanted.Request.KernelStack
			tests = append(tests, fmt.Sprint("id == ", number))
		}
		if len(tests) == 0 {
			continue
		}
		if len(tests) <= longestFilter {
			s.Filter = strings.Join(tests, " || ")
		}
		all = append(all, s)
	}
	return all, nil
}

// unlikeCalls have the name of a 64-bit call, but on some 32-bit architecture other arguments.
var unlikeCalls = []string{"mmap", "select", "clone", "fanotify_mark"}

// standIn finds what a raw event is to stand for, for a 32-bit call. One that has no like 64-bit call keeps the raw fields.
func (p *plan) standIn(raw *ftrace.Format, call string) (_ standIn, ok bool) {
	prefix := strings.TrimPrefix(raw.Name, "raw_") + "_"
	like := p.tracepoint(prefix + eventName(call))
	if like != nil && like.Format.ID != raw.ID && !slices.Contains(unlikeCalls, call) {
		return standIn{Tracepoint: *like}, true
	}
	renamed := new(*raw)
	renamed.Name = prefix + call
	isWanted := func(t Tracepoint) bool {
		wanted, filter := splitRequest(t.Request.What)
		return filter == "" && call != "" && (t.Format.Name == renamed.Name || namesOnlySyscalls(wanted) && len(eventsNamed(wanted, []string{renamed.Name})) > 0)
	}
	requests := slices.CompactFunc(slices.Clone(p.tracepoints), func(a, b Tracepoint) bool { return a.Request == b.Request })
	i := slices.IndexFunc(requests, isWanted)
	if i < 0 {
		return standIn{}, false
	}
	found := Tracepoint{Format: renamed, Request: requests[i].Request}
	p.compat = append(p.compat, found)
	return standIn{Tracepoint: found, isRaw: true}, true
}

// Contents returns what its samples must hold.
func (s *Sampling) Contents() perf.Contents {
	contents := perf.Contents{Raw: true, Callchain: s.KernelStack}
	if s.Stack {
		contents.Registers, contents.StackBytes = true, expr.MaxStackBytes
	}
	return contents
}

// restate turns a sampled record into the one that it stands for, if any, and says whether that needs a stack.
func (s *Sampling) restate(it *item) (wantsStack, ok bool) {
	if s.standsFor == nil {
		return s.Stack, true
	}
	number, _ := it.Int("id")
	wanted, ok := s.standsFor[number]
	if !ok || len(it.Data) < valuesAt {
		return false, false
	}
	it.call = &strace.Call{ABI: syscalls.Host(true), Number: uint64(number)}
	for n := 0; n < len(it.call.Args) && valuesAt+8*n < len(it.Data); n++ {
		it.call.Args[n] = uint64(uint32(arch.Word(it.Data[valuesAt+8*n:])))
	}
	it.Format = wanted.Format
	if wanted.isRaw {
		return wanted.Request.Stack, true
	}
	it.Data = restate(it.Data, wanted.Format, it.call)
	passes := selector{filter: wanted.filter}.passes(&report.Event{Fields: append(fields(&it.Record), expr.Field{Name: "__syscall_nr", Value: number})})
	return wanted.Request.Stack, passes
}

// Where a record has the number of a call, and then its 64-bit arguments or result.
const numberAt, valuesAt = 8, 16

// restate relies on the two formats having the same header.
func restate(raw []byte, format *ftrace.Format, call *strace.Call) []byte {
	registers := append(call.Args[:], make([]uint64, 2*len(format.Fields))...)
	data, next := binary.LittleEndian.AppendUint64(slices.Clone(raw[:numberAt]), call.Number), 0
	for _, field := range format.Fields[1:] {
		if _, isCopy := copiedArgument(&field); isCopy {
			break
		}
		value := registers[next]
		switch {
		case isPair(&field) || field.Name == "length" && strings.HasSuffix(call.ABI.Name(call.Number), "truncate64"):
			if call.ABI == syscalls.ARM { // in an even pair
				next += next % 2
			}
			value = registers[next] | registers[next+1]<<32
			next++
		case field.Type == "long" || field.Type == "off_t":
			value = uint64(int32(value))
		}
		data, next = binary.LittleEndian.AppendUint64(data, value), next+1
	}
	return data
}

func isPair(field *ftrace.Field) bool {
	return field.Type == "loff_t" || field.Type == "u64" || field.Type == "__u64"
}
