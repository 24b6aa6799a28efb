package netrule

import "net/netip"

// guardedRange is not part of the public internet. Only a rule that lies inside it opens it.
type guardedRange struct {
	prefix netip.Prefix
	what   string
}

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
	global6   = netip.MustParsePrefix("2000::/3")
)

var guardedRanges = func() (ranges []guardedRange) {
	for what, prefixes := range map[string][]string{
		"a loopback address":          {"127.0.0.0/8", "::1/128"},
		"a private address":           {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"},
		"a link-local address":        {"169.254.0.0/16", "fe80::/10"},
		"a carrier-grade NAT address": {"100.64.0.0/10"},
		"a multicast address":         {"224.0.0.0/4", "ff00::/8"},
		"a translated IPv4 address":   {"64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "2001::/32"},
		"a reserved address": {
			"0.0.0.0/8", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24",
			"240.0.0.0/4", "2001::/23", "2001:db8::/32", "3fff::/20",
		},
		// These lie inside ranges that a team may well open for other reasons.
		"a cloud's metadata service": {
			"169.254.169.254/32", "169.254.170.0/24", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/64", "fd20:ce::254/128",
		},
	} {
		for _, prefix := range prefixes {
			ranges = append(ranges, guardedRange{netip.MustParsePrefix(prefix), what})
		}
	}
	return ranges
}()

// guardOf returns the narrowest guarded range that holds all of prefix.
func guardOf(prefix netip.Prefix) (guard guardedRange, guarded bool) {
	for _, candidate := range guardedRanges {
		if holds(candidate.prefix, prefix) && (!guarded || candidate.prefix.Bits() > guard.prefix.Bits()) {
			guard, guarded = candidate, true
		}
	}
	if !guarded && prefix.Addr().Is6() && !prefix.Overlaps(global6) {
		return guardedRange{prefix, "a reserved address"}, true
	}
	return guard, guarded
}

func holds(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func single(address netip.Addr) netip.Prefix {
	address = address.Unmap().WithZone("")
	return netip.PrefixFrom(address, address.BitLen())
}

// Guarded says what kind of address this is if it is not a public one, and otherwise "".
func Guarded(address netip.Addr) string {
	guard, _ := guardOf(single(address))
	return guard.what
}

// Embedded returns the IPv4 address to which a NAT64 or 6to4 address leads.
func Embedded(address netip.Addr) (netip.Addr, bool) {
	bytes := address.As16()
	switch {
	case nat64.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[12:])), true
	case sixToFour.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[2:6])), true
	}
	return netip.Addr{}, false
}
