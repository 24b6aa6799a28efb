package ledger

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Lengths of time in milliseconds.
const (
	second = 1000
	hour   = 3600 * second
	day    = 24 * hour
)

const kibPerGiB = uint64(api.GiB / api.KiB)

// line is what one account used of one item, on one day and at one price.
type line struct {
	// Day counts from 1970-01-01, in UTC.
	Day  int64  `json:"d"`
	Item string `json:"i"`
	// Rate and Reported are api.Money, as numbers to keep checkpoints quick.
	Rate int64 `json:"r,omitempty"`
	// Quantity is in milliCPU·ms, in KiB·ms, or as it was reported.
	Quantity uint64 `json:"q,omitempty"`
	Reported int64  `json:"c,omitempty"`
	// Voided is the api.Money that has been taken back.
	Voided int64 `json:"v,omitempty"`
}

func (l line) cost() api.Money { return l.charged() - api.Money(l.Voided) }

func (l line) charged() api.Money {
	var unit uint64
	switch l.Item {
	case api.ItemCPU:
		unit = uint64(api.Core) * hour
	case api.ItemMemory:
		unit = kibPerGiB * hour
	case api.ItemStorage:
		unit = kibPerGiB * 30 * day
	default:
		return api.Money(l.Reported)
	}
	high, low := bits.Mul64(l.Quantity, uint64(l.Rate))
	if high >= unit {
		return api.MaxMoney
	}
	cost, _ := bits.Div64(high, low, unit)
	return api.Money(min(cost, uint64(api.MaxMoney)))
}

func (l line) plus(more line) line {
	l.Quantity = addSaturating(l.Quantity, more.Quantity)
	l.Reported = int64(addMoney(api.Money(l.Reported), api.Money(more.Reported)))
	return l
}

// lines are in the order of compareLines.
type lines []line

func compareLines(a, b line) int {
	if a.Day != b.Day {
		return cmp.Compare(a.Day, b.Day)
	}
	return cmp.Or(cmp.Compare(a.Item, b.Item), cmp.Compare(a.Rate, b.Rate))
}

func (ls *lines) add(more line) {
	if place, found := slices.BinarySearchFunc(*ls, more, compareLines); found {
		(*ls)[place] = (*ls)[place].plus(more)
	} else {
		*ls = slices.Insert(*ls, place, more)
	}
}

// costOf is that of the line with the same day, item and rate, or 0.
func (ls lines) costOf(like line) api.Money {
	if place, found := slices.BinarySearchFunc(ls, like, compareLines); found {
		return ls[place].cost()
	}
	return 0
}

// increase is what adding more would add to the cost, which rounding makes differ from its own.
func (ls lines) increase(more line) api.Money {
	if place, found := slices.BinarySearchFunc(ls, more, compareLines); found {
		return ls[place].plus(more).cost() - ls[place].cost()
	}
	return more.cost()
}

// between are the lines of those days, both included.
func (ls lines) between(first, last int64) lines {
	byDay := func(l line, day int64) int { return cmp.Compare(l.Day, day) }
	from, _ := slices.BinarySearchFunc(ls, first, byDay)
	to, _ := slices.BinarySearchFunc(ls, last+1, byDay)
	return ls[from:to]
}

// These three stop at their largest value, since one that wrapped round would free a spent budget.

func addMoney(a, b api.Money) api.Money { return min(a+b, api.MaxMoney) }

func addSaturating(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

func mulSaturating(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high != 0 {
		return math.MaxUint64
	}
	return low
}

// kib rounds up.
func kib(bytes int64) uint64 { return (uint64(max(bytes, 0)) + 1023) / 1024 }
