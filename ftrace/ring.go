package ftrace

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
)

// maxPagesPerRead bounds what one Read takes from a CPU that writes as fast as we read.
const maxPagesPerRead = 512

// ring reads one CPU's buffer.
type ring struct {
	dir    directory
	cpu    int
	fd     int
	layout pageLayout
	buffer []byte
	latest clock.Time // of the last record read
	lost   uint64     // reported so far
}

func openRings(top, dir directory) (rings []*ring, err error) {
	header, err := dir.read("events/header_page")
	if err != nil {
		header, err = top.read("events/header_page")
	}
	if err != nil {
		return nil, err
	}
	layout, err := parsePageLayout(header)
	if err != nil {
		return nil, err
	}
	cpus, err := os.ReadDir(dir.path("per_cpu"))
	for _, entry := range cpus {
		r := &ring{dir: directory(dir.path("per_cpu/" + entry.Name())), layout: layout}
		if _, err := fmt.Sscanf(entry.Name(), "cpu%d", &r.cpu); err != nil {
			continue
		}
		r.fd, err = unix.Open(r.dir.path("trace_pipe_raw"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return rings, fmt.Errorf("open the trace buffer of CPU %d: %w", r.cpu, err)
		}
		rings = append(rings, r)
	}
	return rings, describe("list", "per_cpu", err)
}

// read reads up to the time until, and returns that, or the time that it got to.
func (r *ring) read(formats map[uint16]*Format, until clock.Time, visit func(Record)) (clock.Time, error) {
	for range maxPagesPerRead {
		if r.latest > until {
			return until, nil
		}
		if r.buffer == nil {
			r.buffer = make([]byte, r.layout.data.Offset+r.layout.data.Size)
		}
		n, err := unix.Read(r.fd, r.buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case n == 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENODEV): // the last: an offline CPU
			return until, nil
		case err == nil:
			err = r.visitPage(r.buffer[:n], formats, visit)
		}
		if err != nil {
			return 0, fmt.Errorf("read the trace buffer of CPU %d: %w", r.cpu, err)
		}
	}
	return min(until, r.latest), nil
}

func (r *ring) visitPage(raw []byte, formats map[uint16]*Format, visit func(Record)) error {
	page, err := r.layout.parse(raw)
	if err != nil {
		return err
	}
	if page.followsLoss {
		// A full page has no room for the count, so it is always taken from the statistics.
		if total := r.overrun(); total > r.lost {
			visit(Record{Time: page.start, CPU: r.cpu, Lost: total - r.lost})
			r.lost = total
		}
	}
	return page.walk(func(time clock.Time, data []byte) {
		r.latest = time
		if format := formats[eventID(data)]; format != nil {
			visit(Record{Time: time, CPU: r.cpu, Format: format, Data: data})
		}
	})
}

func (r *ring) overrun() (count uint64) {
	stats, _ := r.dir.read("stats")
	_, rest, _ := strings.Cut(stats, "\noverrun:")
	_, _ = fmt.Sscan(rest, &count)
	return count
}
