package tracing

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// timestampName is the built-in variable that holds the time, in microseconds.
const timestampName = "trace_timestamp"

type variable struct {
	name           string
	initial, value int64
	builtIn        bool
}

// DefineVariable creates a trace state variable.
func (e *Experiment) DefineVariable(number int, name string, initial int64) {
	// The client may have given the built-in variable another number.
	maps.DeleteFunc(e.variables, func(_ int, v *variable) bool { return v.name == name })
	e.variables[number] = &variable{name, initial, initial, name == timestampName}
}

// HasValue reports whether a variable is defined and has been given its initial value by a run.
func (e *Experiment) HasValue(number int) bool {
	return e.variables[number] != nil && e.cause != neverRun
}

// Variable returns a variable's value, which is 0 if it is not defined.
func (e *Experiment) Variable(number int) int64 {
	switch v := e.variables[number]; {
	case v == nil:
		return 0
	case v.builtIn:
		return time.Now().UnixMicro()
	default:
		return v.value
	}
}

// SetVariable assigns to a variable, if it is defined.
func (e *Experiment) SetVariable(number int, value int64) {
	if v := e.variables[number]; v != nil {
		v.value = value
	}
}

// UploadVariables returns the replies to qTfV and qTsV. gdb creates the variables in the opposite order.
func (e *Experiment) UploadVariables() (lines []string) {
	for _, number := range slices.Backward(slices.Sorted(maps.Keys(e.variables))) {
		v := e.variables[number]
		lines = append(lines, fmt.Sprintf("%x:%x:%d:%x", number, uint64(v.initial), digit(v.builtIn), v.name))
	}
	return lines
}
