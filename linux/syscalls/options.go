package syscalls

import (
	"slices"

	"golang.org/x/sys/unix"
)

// level describes the socket options of one protocol. An option is simple if setting it writes
// nothing, and getting it writes only the value, within its length. Any other is Compared. Those of
// netfilter, SCTP and MPTCP_FULL_INFO, for instance, write through pointers in the value.
type level struct {
	// spans has the first and the last of each run of options that Linux has.
	spans [][2]int32
	// These are the exceptions.
	oddToGet, oddToSet []int32
}

var levels = func() map[int32]level {
	const ipProtocol, ipv6FlowLabels, tcpAOGetKeys, mptcpInfo = 52, 32, 41, 1
	return map[int32]level{
		unix.SOL_SOCKET: {spans: [][2]int32{{unix.SO_DEBUG, unix.SO_INQ}}, oddToGet: []int32{unix.SO_GET_FILTER}},
		unix.SOL_IP: {
			spans:    [][2]int32{{unix.IP_TOS, unix.IP_RECVERR_RFC4884}, {unix.IP_MULTICAST_IF, ipProtocol}},
			oddToGet: []int32{unix.IP_MSFILTER, unix.MCAST_MSFILTER},
		},
		unix.SOL_IPV6: {
			spans:    [][2]int32{{unix.IPV6_ADDRFORM, unix.IPV6_DONTFRAG}, {unix.IPV6_RECVTCLASS, unix.IPV6_TCLASS}, {unix.IPV6_AUTOFLOWLABEL, unix.IPV6_FREEBIND}},
			oddToGet: []int32{unix.MCAST_MSFILTER}, oddToSet: []int32{ipv6FlowLabels},
		},
		unix.SOL_TCP: {
			spans:    [][2]int32{{unix.TCP_NODELAY, unix.TCP_DELACK_MAX_US}},
			oddToGet: []int32{unix.TCP_ZEROCOPY_RECEIVE, tcpAOGetKeys},
		},
		unix.SOL_UDP:     {spans: [][2]int32{{unix.UDP_CORK, unix.UDP_CORK}, {unix.UDP_ENCAP, unix.UDP_GRO}}},
		unix.SOL_ICMPV6:  {spans: [][2]int32{{unix.ICMPV6_FILTER, unix.ICMPV6_FILTER}}},
		unix.SOL_RAW:     {spans: [][2]int32{{unix.ICMP_FILTER, unix.ICMP_FILTER}}},
		unix.SOL_PACKET:  {spans: [][2]int32{{unix.PACKET_ADD_MEMBERSHIP, unix.PACKET_VNET_HDR_SZ}}},
		unix.SOL_NETLINK: {spans: [][2]int32{{unix.NETLINK_ADD_MEMBERSHIP, unix.NETLINK_GET_STRICT_CHK}}},
		unix.SOL_MPTCP:   {spans: [][2]int32{{mptcpInfo, mptcpInfo}}},
	}
}()

func (l level) has(name int32) bool {
	return slices.ContainsFunc(l.spans, func(span [2]int32) bool { return span[0] <= name && name <= span[1] })
}

func (l level) simpleToSet(name int32) bool { return l.has(name) && !slices.Contains(l.oddToSet, name) }

func getOption(args Args) Call {
	l, name := levels[int32(args[1])], int32(args[2])
	if !l.has(name) || slices.Contains(l.oddToGet, name) {
		return Call{Kind: Compared}
	}
	return plain(withLength(3))
}

func setOption(args Args) Call {
	if !levels[int32(args[1])].simpleToSet(int32(args[2])) {
		return Call{Kind: Compared}
	}
	return plain()
}

// commonOptions hold for the options that are simple to set at each of the usual levels.
func commonOptions() []Condition {
	usual := []uint{unix.SOL_SOCKET, unix.SOL_IP, unix.SOL_TCP}
	var names []uint
	for name := range int32(64) {
		if !slices.ContainsFunc(usual, func(l uint) bool { return !levels[int32(l)].simpleToSet(name) }) {
			names = append(names, uint(name))
		}
	}
	return []Condition{oneOf(1, lowHalf, usual...), oneOf(2, lowHalf, names...)}
}
