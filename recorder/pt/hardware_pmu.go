//go:build amd64

package pt

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// A host is all that capture needs of the machine. Tests simulate one.
type host struct {
	root     fs.FS
	open     perf.Opener
	readPair func() clock.Pair
	locked   *lockedMemory

	maps       func(ptrace.TID) ([]procfs.Mapping, error)
	memory     func(ptrace.TID, arch.Addr, []byte) (int, error)
	written    func(ptrace.TID, arch.Range) []bool
	openMapped func(ptrace.TID, *procfs.Mapping) *os.File
	onOverlay  func(path string) bool
}

var thisHost = host{os.DirFS("/"), perf.OpenHandle, clock.ReadPair, &lockedMemory{}, procfs.Maps, readMemory, writtenPages, openMapped, onOverlay}

const pmuDirectory = "sys/bus/event_source/devices/intel_pt/"

// A pmu is what sysfs says of the processor's tracing.
type pmu struct {
	number        uint32
	cpu           CPU
	timing        Timing // with the config to use, and no Scale
	addressRanges int
	// stoppedByVMX says that it traces nothing while a virtual machine exists. That is Broadwell, which has no MTC either.
	stoppedByVMX bool
}

// unsupported is an error that matches errors.ErrUnsupported without saying so.
type unsupported string

func (u unsupported) Error() string { return string(u) }
func (unsupported) Unwrap() error   { return errors.ErrUnsupported }

func (h host) text(path string) string {
	text, _ := fs.ReadFile(h.root, path) // older kernels lack some files
	return strings.TrimSpace(string(text))
}

func (h host) capability(name string) uint64 {
	value, _ := strconv.ParseUint(h.text(pmuDirectory+"caps/"+name), 16, 64)
	return value
}

// configField places a value in the bits that sysfs gives a field of the event's config.
func (h host) configField(name string, value int) uint64 {
	var low uint
	if _, err := fmt.Sscanf(h.text(pmuDirectory+"format/"+name), "config:%d", &low); err != nil {
		return 0
	}
	return uint64(value) << low
}

// cpuinfo returns the fields of the first processor.
func (h host) cpuinfo() map[string]string {
	first, _, _ := strings.Cut(h.text("proc/cpuinfo"), "\n\n")
	fields := map[string]string{}
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields
}

func whyNoPMU(cpuinfo map[string]string) error {
	cause := "this processor is older than Broadwell, or the kernel was built without the driver"
	if vendor := cpuinfo["vendor_id"]; vendor != "GenuineIntel" {
		cause = fmt.Sprintf("the processor is %q, not Intel's", vendor)
	} else if strings.Contains(cpuinfo["flags"], "hypervisor") {
		cause = "this virtual machine does not pass it on"
	}
	return unsupported("there is no Intel PT here: " + cause + "; --record=full and --record=pt-soft need none")
}

// nearestPeriod returns the highest allowed value up to wanted, or else the lowest allowed.
func nearestPeriod(allowed uint64, wanted int) int {
	if below := allowed & (2<<wanted - 1); below != 0 {
		return bits.Len64(below) - 1
	}
	return bits.TrailingZeros64(allowed)
}

// MTC packets come all the while that a thread is on a CPU, even when nothing is traced. At the
// fine period they make 6 MB a second, which would soon flush a small buffer or a filtered trace.
const (
	fineMTC   = 3 // about a third of a microsecond
	sparseMTC = 9 // about 20 microseconds
)

func (h host) readPMU(mtcPeriod int) (pmu, error) {
	const psbPeriod = 1 // 4 KiB: a short way to the nearest PSB, and several in the smallest buffer
	cpuinfo := h.cpuinfo()
	number, err := strconv.ParseUint(h.text(pmuDirectory+"type"), 10, 32)
	if err != nil {
		return pmu{}, whyNoPMU(cpuinfo)
	}
	p := pmu{number: uint32(number), stoppedByVMX: h.capability("mtc") == 0}
	p.cpu.Family, _ = strconv.Atoi(cpuinfo["cpu family"])
	p.cpu.Model, _ = strconv.Atoi(cpuinfo["model"])
	p.cpu.Stepping, _ = strconv.Atoi(cpuinfo["stepping"])

	t := &p.timing
	_, _ = fmt.Sscanf(h.text(pmuDirectory+"tsc_art_ratio"), "%d:%d", &t.TSCRatio, &t.CrystalRatio)
	_, _ = fmt.Sscan(h.text(pmuDirectory+"max_nonturbo_ratio"), &t.NominalRatio)
	t.Config = h.configField("tsc", 1) // branches are traced unless the pt bit asks otherwise
	if allowed := h.capability("psb_periods"); h.capability("psb_cyc") != 0 && allowed != 0 {
		t.Config |= h.configField("psb_period", nearestPeriod(allowed, psbPeriod))
	}
	if allowed := h.capability("mtc_periods"); h.capability("mtc") != 0 && allowed != 0 && t.TSCRatio != 0 && t.CrystalRatio != 0 {
		t.Config |= h.configField("mtc", 1) | h.configField("mtc_period", nearestPeriod(allowed, mtcPeriod))
	} else {
		t.TSCRatio, t.CrystalRatio = 0, 0
	}
	if h.capability("ip_filtering") != 0 {
		p.addressRanges = int(h.capability("num_address_ranges"))
	}
	return p, nil
}
