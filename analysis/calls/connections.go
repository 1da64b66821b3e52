package calls

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// endpoint is a pipe, or one end of a connection.
type endpoint struct {
	procfs.OpenFile
	socketType int
	// peer is the socket that gets what this one sends, or nil.
	peer *endpoint
	// made says that a recorded call made or connected it.
	made bool
	// A process may have read from it, or written to it, unrecorded from these times on.
	readUnseen, writtenUnseen clock.Time
	// opening is how it was connected, if by accept or connect.
	opening opening
}

const never = clock.Time(math.MaxInt64)

// opening is a call of accept or connect.
type opening struct {
	name     string
	pid, tid ptrace.TID
	time     clock.Time
	address  string
}

func (e *endpoint) hasMessages() bool { return e.socketType != 0 && e.socketType != unix.SOCK_STREAM }

// route is what a call tells of where its data comes from or goes: the descriptor's file or else its path, and any datagram's address.
type route struct {
	file          inode
	path, address string
}

// connections knows the pipes and sockets of all parts, and which parts use them.
type connections struct {
	endpoints map[inode]*endpoint
	// named has FIFOs by their paths, and bound has datagram sockets by their addresses.
	named, bound map[string]*endpoint
	// readers and writers have the indexes of parts.
	readers, writers map[route][]int
	// parts has the indexes of each process's.
	parts map[ptrace.TID][]int
}

func findConnections(ctx context.Context, all []History) (*connections, error) {
	c := &connections{
		endpoints: map[inode]*endpoint{}, named: map[string]*endpoint{}, bound: map[string]*endpoint{},
		readers: map[route][]int{}, writers: map[route][]int{}, parts: map[ptrace.TID][]int{},
	}
	for n := range all {
		c.parts[all[n].Part.PID] = append(c.parts[all[n].Part.PID], n)
	}
	for n := range all {
		if err := c.scan(ctx, all, n); ctx.Err() != nil {
			return nil, err
		}
	}
	c.pair()
	return c, nil
}

func (c *connections) scan(ctx context.Context, all []History, n int) error {
	part := &all[n].Part
	d := newDescriptors(part, nil)
	for _, file := range d.shared {
		c.add(file)
	}
	if kind := part.Origin.Kind; kind == recorder.NoOrigin || kind == recorder.Continued {
		c.expose(d.shared, 0)
	}
	runsOn := !part.Exited && !part.Crashed && part.Ending != "" && slices.Max(c.parts[part.PID]) == n
	last := map[ptrace.TID]clock.Time{} // when each thread's last call ended
	mayEndInCall := part.Signal == unix.SIGKILL
	err := all[n].events(ctx, 0, func(e *recorder.Event) bool {
		d.follow(e)
		c.take(part.PID, n, d.of(e.TID), e)
		switch {
		case e.Kind == recorder.SystemCall:
			last[e.TID] = e.Time
			mayEndInCall = mayEndInCall || e.NewThread != 0 || len(last) > 1
		case e.Kind == recorder.HistoryGap, e.Kind == recorder.HistoryEnd && runsOn:
			c.expose(d.of(e.TID), e.Time)
			c.exposeUnfinished(d, e, last)
		case e.Kind == recorder.HistoryEnd && (mayEndInCall || part.Beginning != "" && part.Origin.Kind != recorder.Forked):
			if atCall := c.exposeUnfinished(d, e, last); !atCall && part.Signal == unix.SIGKILL { // it ran on from there
				c.expose(d.of(e.TID), last[e.TID])
			}
		}
		return true
	})
	if err != nil {
		c.expose(d.shared, 0)
	}
	return err
}

// exposeUnfinished is for the calls that threads stand at where a history ends, which may have moved bytes already.
// It reports whether the current thread stands at any.
func (c *connections) exposeUnfinished(d *descriptors, edge *recorder.Event, last map[ptrace.TID]clock.Time) (atCall bool) {
	threads, _ := edge.State.Threads() // the journal reports a replay that fails
	for tid, regs := range threads {
		call := *edge
		call.Kind = recorder.SystemCall
		call.ABI, call.Number, call.Args = recorder.CallAt(edge.State, &regs)
		atCall = atCall || tid == edge.TID && call.ABI != nil
		p, moves := payloadOf(&call)
		if !moves {
			continue
		}
		if end := c.source(d.of(tid)[p.source()].route()); end != nil {
			end.readUnseen = min(end.readUnseen, last[tid])
		}
		if end := c.source(d.of(tid)[p.destination()].route()); end != nil {
			end.writtenUnseen = min(end.writtenUnseen, last[tid])
		}
	}
	return atCall
}

func (c *connections) take(pid ptrace.TID, n int, t table, e *recorder.Event) {
	name := nameOf(e)
	for _, file := range e.Files {
		if end := c.add(t[file.FD]); end != nil {
			c.noteCall(end, pid, name, e)
		}
	}
	forked := forks[name] && syscalls.Errno(e.Result) == 0 && e.NewThread == 0
	if forked && c.parts[ptrace.TID(e.Result)] == nil {
		c.expose(t, e.Since)
	}
	if p, moves := payloadOf(e); moves {
		addUser(c.readers, t.routeFrom(p), n)
		addUser(c.writers, t.routeTo(p), n)
	}
}

var forks = map[string]bool{"fork": true, "vfork": true, "clone": true, "clone3": true}

func addUser(users map[route][]int, r route, part int) {
	if known := users[r]; r != (route{}) && (known == nil || known[len(known)-1] != part) {
		users[r] = append(known, part)
	}
}

// add returns nil unless the file is a pipe or a socket.
func (c *connections) add(file *openFile) *endpoint {
	if file.Inode == 0 || !file.is(unix.S_IFIFO) && !file.is(unix.S_IFSOCK) {
		return nil
	}
	end := c.endpoints[inodeOf(file.OpenFile)]
	if end == nil {
		end = &endpoint{OpenFile: file.OpenFile, readUnseen: never, writtenUnseen: never}
		c.endpoints[inodeOf(file.OpenFile)] = end
	}
	if file.PeerInode != 0 || file.Remote != "" || end.PeerInode == 0 && end.Remote == "" { // a peer is forgotten when it is closed
		end.OpenFile = file.OpenFile
	}
	end.socketType = max(end.socketType, file.socketType)
	if file.is(unix.S_IFIFO) {
		c.named[file.Name] = end
	}
	return end
}

func (c *connections) noteCall(end *endpoint, pid ptrace.TID, name string, e *recorder.Event) {
	switch name {
	case "pipe", "pipe2":
		end.made = true
	case "socketpair":
		end.made = true
		for _, other := range e.Files {
			if other.Inode != end.Inode {
				end.PeerInode = other.Inode
			}
		}
	case "accept", "accept4":
		end.made, end.opening = true, opening{"accept", pid, e.TID, e.Time, ""}
	case "connect":
		end.made, end.opening = !end.hasMessages(), opening{name, pid, e.TID, e.Time, socketAddress(e, 1)}
	}
	if end.hasMessages() && end.Local != "" {
		c.bound[end.Local] = end
	} else if end.hasMessages() && name == "bind" {
		c.bound[socketAddress(e, 1)] = end
	}
}

func (c *connections) expose(t table, at clock.Time) {
	for _, file := range t {
		if end := c.endpoints[inodeOf(file.OpenFile)]; end != nil {
			end.readUnseen, end.writtenUnseen = min(end.readUnseen, at), min(end.writtenUnseen, at)
		}
	}
}

// pair finds the sockets' peers.
func (c *connections) pair() {
	type addresses struct{ client, server string }
	type sides struct{ clients, servers []*endpoint }
	internet, unaccepted := map[addresses]*sides{}, map[ptrace.TID]*sides{}
	ends := slices.SortedFunc(maps.Values(c.endpoints), func(a, b *endpoint) int { return cmp.Compare(a.opening.time, b.opening.time) })
	for _, end := range ends {
		if peer := c.endpoints[inode{end.Device, end.PeerInode}]; peer != nil {
			end.peer = peer
			if end.socketType != unix.SOCK_DGRAM && end.made {
				peer.peer = end
			}
		}
	}
	for _, end := range ends {
		switch connects := end.opening.name == "connect"; {
		case end.peer != nil || end.opening.name == "" || end.socketType == unix.SOCK_DGRAM:
		case end.Local != "" && connects:
			s := entry(internet, addresses{end.Local, cmp.Or(end.Remote, end.opening.address)})
			s.clients = append(s.clients, end)
		case end.Local != "":
			s := entry(internet, addresses{end.Remote, end.Local})
			s.servers = append(s.servers, end)
		case end.PeerInode != 0: // it is another process's
		case connects:
			s := entry(unaccepted, end.opening.pid)
			s.clients = append(s.clients, end)
		default: // the client had closed its end by then
			s := entry(unaccepted, end.PeerPID)
			s.servers = append(s.servers, end)
		}
	}
	for _, s := range slices.Concat(slices.Collect(maps.Values(internet)), slices.Collect(maps.Values(unaccepted))) {
		pairInOrder(s.clients, s.servers)
	}
}

func entry[K comparable, V any](m map[K]*V, key K) *V {
	if m[key] == nil {
		m[key] = new(V)
	}
	return m[key]
}

// pairInOrder pairs connections that nothing but their order tells apart, if that is certain.
func pairInOrder(clients, servers []*endpoint) {
	inOrder := func(ends []*endpoint) bool {
		return !slices.ContainsFunc(ends, func(e *endpoint) bool {
			return e.Local == "" && (e.opening.tid != ends[0].opening.tid || e.opening.address != ends[0].opening.address)
		})
	}
	if len(clients) != len(servers) || !inOrder(clients) || !inOrder(servers) {
		return
	}
	for i, client := range clients {
		client.peer, servers[i].peer = servers[i], client
	}
}

// routeFrom is zero unless a call reads from what may be a pipe or a socket.
func (t table) routeFrom(p payload) route { return t[p.source()].route() }

func (t table) routeTo(p payload) route {
	file := t[p.destination()]
	if file != nil && file.socketType == unix.SOCK_DGRAM && nameOf(p.Event) == "sendto" && p.Args[4] != 0 {
		return route{address: socketAddress(p.Event, 4)}
	}
	return file.route()
}

func (f *openFile) route() route {
	switch {
	case f == nil:
		return route{}
	case f.Mode == 0:
		return route{path: f.Name}
	case f.is(unix.S_IFIFO), f.is(unix.S_IFSOCK):
		return route{file: inodeOf(f.OpenFile)}
	}
	return route{}
}

// source returns where a read takes its data from, or nil.
func (c *connections) source(r route) *endpoint {
	if r.path != "" {
		return c.named[r.path]
	}
	return c.endpoints[r.file]
}

// destination returns where a write puts its data, or nil.
func (c *connections) destination(r route) *endpoint {
	switch end := c.source(r); {
	case end == nil:
		return c.boundTo(r.address)
	case end.Mode&unix.S_IFMT == unix.S_IFIFO:
		return end
	case end.peer == nil && end.socketType == unix.SOCK_DGRAM:
		return c.boundTo(end.opening.address)
	default:
		return end.peer
	}
}

func (c *connections) boundTo(address string) *endpoint {
	if address == "" {
		return nil
	}
	internet, err := netip.ParseAddrPort(address)
	if err != nil || !internet.Addr().IsLoopback() {
		return c.bound[address]
	}
	anyAddress := func(a netip.Addr) *endpoint { return c.bound[netip.AddrPortFrom(a, internet.Port()).String()] }
	return cmp.Or(c.bound[address], anyAddress(netip.IPv4Unspecified()), anyAddress(netip.IPv6Unspecified()))
}

// users returns the indexes of the parts that read from an endpoint or write to it, in order.
func (c *connections) users(end *endpoint) (parts []int) {
	for r, readers := range c.readers {
		if c.source(r) == end {
			parts = append(parts, readers...)
		}
	}
	for r, writers := range c.writers {
		if c.destination(r) == end {
			parts = append(parts, writers...)
		}
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// socketAddress writes the struct sockaddr at an argument as procfs.OpenFile does, or as a Unix socket's name. It is empty for any other.
func socketAddress(e *recorder.Event, arg int) string {
	const longest = 128
	data := readAll(before{e}, arch.Span(arch.Addr(e.Args[arg]), uint64(min(uint32(e.Args[arg+1]), longest))))
	if len(data) < 4 {
		return ""
	}
	switch family, port := binary.LittleEndian.Uint16(data), binary.BigEndian.Uint16(data[2:]); {
	case family == unix.AF_INET && len(data) >= 8:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(data[4:])), port).String()
	case family == unix.AF_INET6 && len(data) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(data[8:])).Unmap(), port).String()
	case family == unix.AF_UNIX && data[2] == 0:
		return "unix:" + string(data[2:])
	case family == unix.AF_UNIX:
		name, _, _ := bytes.Cut(data[2:], []byte{0})
		return "unix:" + string(name)
	}
	return ""
}
