package strace

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/syscalls"
)

func (p *printer) address(memory syscalls.Reader, addr, size uint64) string {
	const longest = 128
	data := read(memory, addr, int(min(uint32(size), longest)))
	if len(data) < 2 {
		return pointer(addr)
	}
	f := fields{bytes: data}
	start := "{sa_family=" + named("family", f.u16(0))
	switch family := f.u16(0); {
	case len(data) == 2:
		return start + "}"
	case family == unix.AF_UNIX && data[2] == 0:
		return fmt.Sprintf("%s, sun_path=@%s}", start, Quote(data[3:]))
	case family == unix.AF_UNIX:
		path, _, _ := bytes.Cut(data[2:], []byte{0})
		return fmt.Sprintf("%s, sun_path=%s}", start, Quote(path))
	case family == unix.AF_INET && len(data) >= 8:
		return fmt.Sprintf(`%s, sin_port=htons(%d), sin_addr=inet_addr("%v")}`, start, binary.BigEndian.Uint16(data[2:]), netip.AddrFrom4([4]byte(data[4:])))
	case family == unix.AF_INET6 && len(data) >= 24:
		return fmt.Sprintf(`%s, sin6_port=htons(%d), inet_pton(AF_INET6, "%v", &sin6_addr)}`, start, binary.BigEndian.Uint16(data[2:]), netip.AddrFrom16([16]byte(data[8:])))
	case family == unix.AF_NETLINK && len(data) >= 12:
		return fmt.Sprintf("%s, nl_pid=%d, nl_groups=%s}", start, f.u32(4), hex(f.u32(8)))
	}
	return fmt.Sprintf("%s, sa_data=%s}", start, Quote(data[2:]))
}

// receivedAddress is followed by a pointer to its length.
func (p *printer) receivedAddress(n int) string {
	length := read(p.output(), p.Args[n+1], 4)
	if length == nil {
		return pointer(p.Args[n])
	}
	size := binary.LittleEndian.Uint32(length)
	if room := read(p.Before, p.Args[n+1], 4); room != nil {
		size = min(size, binary.LittleEndian.Uint32(room))
	}
	return p.address(p.After, p.Args[n], uint64(size))
}

// message shows a msghdr, and at most total bytes of its data.
func (f fields) message(total uint64) string {
	nameSize := uint64(uint32(f.word(1)))
	control := ""
	if f.word(5) != 0 {
		control = "msg_control=" + f.control(f.word(4), f.word(5)) + ", "
	}
	return fmt.Sprintf("{msg_name=%s, msg_namelen=%d, msg_iov=%s, msg_iovlen=%d, %smsg_controllen=%d, msg_flags=%s}",
		f.address(f.memory, f.word(0), nameSize), nameSize, f.iovecs(f.memory, f.word(2), f.word(3), total), f.word(3),
		control, f.word(5), named("msg", uint64(uint32(f.word(6)))))
}

func (f fields) control(addr, size uint64) string {
	const most = 64 << 10
	word := f.ABI.WordSize
	data := read(f.memory, addr, int(min(size, most)))
	if data == nil {
		return pointer(addr)
	}
	var items []string
	for header := word + 8; len(data) >= header; {
		m := fields{f.printer, f.memory, data}
		length, level, kind := int(max(min(m.word(0), uint64(len(data))), uint64(header))), m.u32(word), m.u32(word+4)
		body := "cmsg_type=" + hex(kind)
		if level == unix.SOL_SOCKET && kind == unix.SCM_RIGHTS {
			body = "cmsg_type=SCM_RIGHTS, cmsg_data=" + f.list(uint64(length-header)/4, func(i uint64) string { return integer(m.u32(header + 4*int(i))) })
		}
		items = append(items, fmt.Sprintf("{cmsg_len=%d, cmsg_level=%s, %s}", m.word(0), named("level", level), body))
		data = data[min(length+-length&(word-1), len(data)):]
	}
	return f.list(uint64(len(items)), func(i uint64) string { return items[i] })
}

// socketOption follows its level.
func (p *printer) socketOption(n int) string {
	if level := named("level", uint64(uint32(p.Args[n-1]))); constants()[level] != nil {
		return named(level, uint64(uint32(p.Args[n])))
	}
	return integer(p.Args[n])
}

// optionValue is followed by its size.
func (p *printer) optionValue(n int) string {
	if uint32(p.Args[n+1]) == 4 {
		return p.argument("<int", n)
	}
	return p.data(p.Before, p.Args[n], uint64(uint32(p.Args[n+1])))
}

func (p *printer) protocol(n int) string {
	if family := uint32(p.Args[0]); family == unix.AF_INET || family == unix.AF_INET6 {
		return p.argument("ipproto", n)
	}
	return integer(p.Args[n])
}
