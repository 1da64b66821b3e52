package osdata

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Socket is a line of /proc/net/tcp or one of its kin.
type Socket struct {
	Local, Remote netip.AddrPort
	State         string
	UID           string
	// Open says that a process still has the socket. Otherwise its UID means nothing.
	Open bool
}

var socketStates = strings.Fields("UNKNOWN ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN CLOSING")

// Sockets lists the sockets of this network namespace: "tcp", "tcp6", "udp" or "udp6".
func Sockets(table string) (sockets []Socket) {
	const local, remote, state, uid, inode = 1, 2, 3, 7, 9
	for _, fields := range records("/proc/net/"+table, 1, inode+1) {
		number, _ := strconv.ParseUint(fields[state], 16, 8)
		if number >= uint64(len(socketStates)) {
			number = 0
		}
		sockets = append(sockets, Socket{endpoint(fields[local]), endpoint(fields[remote]), socketStates[number], fields[uid], fields[inode] != "0"})
	}
	return sockets
}

// endpoint parses an address, which the kernel prints as 32-bit words, and a port.
func endpoint(text string) netip.AddrPort {
	address, port, _ := strings.Cut(text, ":")
	bytes, _ := hex.DecodeString(address)
	for word := range slices.Chunk(bytes, 4) {
		slices.Reverse(word)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(addr.Unmap(), uint16(number))
}

func sockets() (rows [][]string) {
	user := names("/etc/passwd")
	for _, table := range []struct{ name, family, protocol string }{
		{"tcp", "INET", "STREAM"}, {"udp", "INET", "DGRAM"}, {"tcp6", "INET6", "STREAM"}, {"udp6", "INET6", "DGRAM"},
	} {
		for _, s := range Sockets(table.name) {
			rows = append(rows, []string{
				s.Local.Addr().String(), fmt.Sprint(s.Local.Port()), s.Remote.Addr().String(), fmt.Sprint(s.Remote.Port()),
				s.State, user(s.UID), table.family, table.protocol,
			})
		}
	}
	return rows
}
