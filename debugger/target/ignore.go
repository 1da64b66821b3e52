package target

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
)

// ignoreCommand stands in for gdb's ignore counts, which the protocol has no packet for.
func (t *Target) ignoreCommand() gdbstub.MonitorCommand {
	return gdbstub.MonitorCommand{
		Name: "ignore", Usage: "[COUNT ADDRESS...]", Run: t.forProcess(t.monitorIgnore),
		Help: "pass the next hits of the breakpoints there, or show how many are left",
	}
}

func (t *Target) monitorIgnore(p *process, args []string) (string, error) {
	if len(args) == 0 {
		return p.image.describeIgnored(), nil
	}
	numbers := make([]uint64, len(args))
	for i, arg := range args {
		var err error
		if numbers[i], err = strconv.ParseUint(arg, 0, 64); err != nil || len(args) == 1 {
			return "", errors.New("expected a count and addresses, as in `monitor ignore 1000 0x401136`")
		}
	}
	if p.image.ignored == nil {
		p.image.ignored = map[arch.Addr]*inferior.Count{}
	}
	count := &inferior.Count{Left: numbers[0]}
	for _, addr := range numbers[1:] {
		p.image.ignored[arch.Addr(addr)] = count
	}
	err := t.with(p.pid, func(p *process) (err error) {
		for key, b := range p.breakpoints {
			if p.image.ignored[key.addr] == count {
				err = errors.Join(err, t.setBreakpoint(p, b))
			}
		}
		return err
	})
	return fmt.Sprintf("Will ignore the next %d hits.", count.Left), err
}

func (i *image) describeIgnored() string {
	var lines []string
	for _, addr := range slices.Sorted(maps.Keys(i.ignored)) {
		if left := i.ignored[addr].Left; left > 0 {
			lines = append(lines, fmt.Sprintf("%v: %d more hits are ignored", addr, left))
		}
	}
	if lines == nil {
		return "No hits are ignored."
	}
	return strings.Join(lines, "\n")
}
