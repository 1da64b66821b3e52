package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/osdata"
)

// BindError says that an address could not be had. Tools look for its wording.
type BindError struct{ Errno unix.Errno }

func (e BindError) Error() string {
	cause := e.Errno.Error()
	return fmt.Sprintf("Can't bind address: %s%s.", strings.ToUpper(cause[:1]), cause[1:])
}

var families = map[string]func(netip.Addr) bool{"tcp:": netip.Addr.IsValid, "tcp4:": netip.Addr.Is4, "tcp6:": netip.Addr.Is6}

// parseTCP returns the addresses that [tcp:|tcp4:|tcp6:][HOST:]PORT stands for.
func parseTCP(comm string) (host string, addrs []netip.Addr, port uint16, err error) {
	rest, wanted := comm, netip.Addr.IsValid
	for prefix, family := range families {
		if after, found := strings.CutPrefix(comm, prefix); found {
			rest, wanted = after, family
		}
	}
	colon := strings.LastIndexByte(rest, ':')
	host = strings.Trim(rest[:max(colon, 0)], "[]")
	number, err := strconv.ParseUint(rest[colon+1:], 10, 16)
	if err != nil {
		return "", nil, 0, fmt.Errorf("%s: the port must be a number from 0 to 65535", comm)
	}
	addrs = slices.DeleteFunc(resolve(host), func(addr netip.Addr) bool { return !wanted(addr) })
	if len(addrs) == 0 {
		return "", nil, 0, fmt.Errorf("%s: cannot resolve name: give an address of this machine, or :%d for loopback", comm, number)
	}
	return host, addrs, uint16(number), nil
}

func resolve(host string) (addrs []netip.Addr) {
	if host == "" || host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}
	}
	found, _ := net.DefaultResolver.LookupNetIP(context.Background(), "ip", host) // a failure leaves no address
	for _, addr := range found {
		if !slices.Contains(addrs, addr.Unmap()) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

func listenTCP(comm string, logf logger) (Listener, error) {
	host, addrs, port, err := parseTCP(comm)
	if err != nil {
		return nil, err
	}
	fds, port, err := bindAll(addrs, port)
	if err != nil {
		return nil, err
	}
	switch {
	case host == "":
		logf("Only this machine can connect: to open the port to the network, give 0.0.0.0:%d", port)
	case slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !addr.IsLoopback() }):
		logf("Warning: whoever can reach port %d of %s can run any program as this user", port, host)
	}
	owned, err := own(fds...)
	if err != nil {
		return nil, err
	}
	return &sockets{descriptors: owned, logf: logf, where: fmt.Sprint("port ", port), admit: admitTCP}, nil
}

// bindAll listens on one port of each address that this machine has. A port of 0 is chosen by the kernel.
func bindAll(addrs []netip.Addr, port uint16) (fds []int, bound uint16, err error) {
	var errno unix.Errno
	for _, addr := range addrs {
		family, address := socketAddress(addr, port)
		fd, err := listen(family, address, [2]int{unix.SOL_SOCKET, unix.SO_REUSEADDR},
			[2]int{unix.SOL_SOCKET, unix.SO_KEEPALIVE}, [2]int{unix.IPPROTO_TCP, unix.TCP_NODELAY})
		if errors.As(err, &errno) && errno != unix.EADDRNOTAVAIL && errno != unix.EAFNOSUPPORT {
			closeAll(fds)
			return nil, 0, BindError{errno}
		}
		if err == nil {
			fds, port = append(fds, fd), localEndpoint(fd).Port()
		}
	}
	if len(fds) == 0 {
		return nil, 0, BindError{errno}
	}
	return fds, port, nil
}

func socketAddress(addr netip.Addr, port uint16) (family int, address unix.Sockaddr) {
	if addr.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
	}
	zone, _ := strconv.Atoi(addr.Zone()) // a link-local address names an interface, or gives its index
	if named, err := net.InterfaceByName(addr.Zone()); err == nil {
		zone = named.Index
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port), ZoneId: uint32(zone)}
}

func endpoint(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

func localEndpoint(fd int) netip.AddrPort {
	address, _ := unix.Getsockname(fd) // nil gives an invalid endpoint, which matches no socket
	return endpoint(address)
}

// admitTCP looks a loopback peer's socket up in the kernel's table, to learn whose it is.
func admitTCP(fd int, address unix.Sockaddr) (string, error) {
	peer, local := endpoint(address), localEndpoint(fd)
	origin := fmt.Sprintf("host %v, port %d", peer.Addr(), peer.Port())
	if !peer.Addr().IsLoopback() && !local.Addr().IsLoopback() {
		return origin, nil
	}
	const attempts = 3 // a table that changes while it is read can skip a line
	for range attempts {
		for _, table := range []string{"tcp", "tcp6"} {
			for _, socket := range osdata.Sockets(table) {
				if socket.Local == peer && socket.Remote == local && socket.Open {
					return origin, trust(socket.UID)
				}
			}
		}
	}
	return origin, errors.New("/proc/net/tcp does not say whose it is: it has closed, or else use unix:PATH")
}

// Address returns HOST:PORT for a listener on one IPv4 address, and otherwise nothing.
func Address(listener Listener) string {
	s, isSocket := listener.(*sockets)
	if !isSocket {
		return ""
	}
	name, _ := unix.Getsockname(s.fds[0])
	bound, isIPv4 := name.(*unix.SockaddrInet4)
	if !isIPv4 {
		return ""
	}
	return netip.AddrPortFrom(netip.AddrFrom4(bound.Addr), uint16(bound.Port)).String()
}
