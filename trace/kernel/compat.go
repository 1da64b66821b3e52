package kernel

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/trace/report"
)

// An arm64 kernel raises no syscalls event for a 32-bit program, but it does raise those of raw_syscalls.
// So these are sampled, and each record is rewritten as the one that was asked for.

// Sampling is a trace event for the caller to sample in one process.
type Sampling struct {
	Format *ftrace.Format
	Filter string
	Stack  bool
	// standsFor has the events that raw_syscalls replaces, by the number of the call.
	standsFor map[int64]standIn
}

type standIn struct {
	Tracepoint
	filter *cexpr.Node // or nil
}

// needsStandIns reports whether a process's system calls can be seen only through raw_syscalls.
func needsStandIns(is32Bit bool) bool {
	return is32Bit && strings.HasPrefix(runtime.GOARCH, "arm") && ftrace.Is64Bit()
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
	const calls, longestFilter = 512, 32
	for _, phase := range []string{"sys_enter", "sys_exit"} {
		s := Sampling{standsFor: map[int64]standIn{}}
		var tests []string
		for number := range int64(calls) {
			name := "syscalls:" + phase + "_" + eventName(syscalls.ARM.Lookup(uint64(number), syscalls.Args{}).Name)
			i := slices.IndexFunc(p.tracepoints, func(t Tracepoint) bool { return t.Format.Name == name })
			if i < 0 {
				continue
			}
			wanted := standIn{Tracepoint: p.tracepoints[i]}
			wanted.filter, err = parseFilter(wanted.Filter)
			if err != nil {
				return nil, fmt.Errorf("the filter of %s in a 32-bit program: %w", name, err)
			}
			s.standsFor[number], s.Stack = wanted, s.Stack || wanted.Request.Stack
			tests = append(tests, fmt.Sprint("id == ", number))
		}
		if len(tests) == 0 {
			continue
		}
		if len(tests) <= longestFilter {
			s.Filter = strings.Join(tests, " || ")
		}
		s.Format, err = fs.Format("raw_syscalls:" + phase)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

// Restate returns the record that a sampled one stands for, if any, and whether that needs a stack.
func (s *Sampling) Restate(raw ftrace.Record) (r ftrace.Record, wantsStack, ok bool) {
	if s.standsFor == nil {
		return raw, s.Stack, true
	}
	number, _ := raw.Int("id")
	wanted, ok := s.standsFor[number]
	if !ok {
		return r, false, false
	}
	r = raw
	r.Format, r.Data = wanted.Format, restate(&raw, wanted.Format, number)
	passes := selector{filter: wanted.filter}.passes(&report.Event{Fields: append(fields(&r), expr.Field{Name: "__syscall_nr", Value: number})})
	return r, wanted.Request.Stack, passes
}

// restate relies on the two formats having the same header, and then the number and 64-bit values at the same places.
func restate(raw *ftrace.Record, format *ftrace.Format, number int64) []byte {
	const numberAt, valuesAt = 8, 16
	if len(raw.Data) < valuesAt {
		return nil
	}
	var registers []uint64
	for value := range slices.Chunk(raw.Data[valuesAt:], 8) {
		registers = append(registers, uint64(uint32(arch.Word(value))))
	}
	registers = append(registers, make([]uint64, 2*len(format.Fields))...)
	data, next := binary.LittleEndian.AppendUint64(slices.Clone(raw.Data[:numberAt]), uint64(number)), 0
	for _, field := range format.Fields[1:] {
		value := registers[next]
		switch {
		case isPair(&field) || field.Name == "length" && isWideLength(number): // in an even pair
			next += next % 2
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

func isWideLength(number int64) bool {
	return strings.HasSuffix(syscalls.ARM.Lookup(uint64(number), syscalls.Args{}).Name, "truncate64")
}
