package netrule

import (
	"errors"
	"net/netip"
	"slices"
)

// parseException reads what follows the "!" of a rule that takes addresses out of Internet.
func parseException(text string) (Rules, error) {
	rules, err := parse(text)
	if err != nil {
		return nil, err
	}
	if len(rules) != 1 || rules[0].kind != kindPrefix {
		return nil, errors.New("can take only an address or a range out of internet, as in !203.0.113.0/24")
	}
	rules[0].kind = kindException
	return rules, nil
}

// Excepts returns the exception that keeps target from an address of its own. Any rule but Internet
// that allows either of them outweighs it.
func (rules Rules) Excepts(target Target, address netip.Addr) (Rule, bool) {
	index := slices.IndexFunc(rules, func(rule Rule) bool {
		return rule.kind == kindException && rule.hasPort(target.Port) && rule.prefix.Contains(address)
	})
	if index < 0 {
		return Rule{}, false
	}
	named := slices.DeleteFunc(slices.Clone(rules), func(rule Rule) bool { return rule.kind == kindInternet })
	_, byName := named.Match(target)
	_, byAddress := named.Match(Target{Address: address, Port: target.Port})
	return rules[index], !byName && !byAddress
}
