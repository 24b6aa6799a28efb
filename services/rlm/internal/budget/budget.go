// Package budget holds a run to its money and its number of calls.
//
// The most that a call can cost is reserved before it is made, in its agent's account and in each one
// above that, so calls that run side by side can never pass a limit together. A call that would fit
// once others have been settled waits for those.
package budget

import (
	"context"
	"sync"

	"godel.dev/godel/pkg/api"
)

// Budget is what one run may spend.
type Budget struct {
	limits api.RLMLimits

	mutex sync.Mutex
	// changed is closed when money is given back or a confirmation comes.
	changed chan struct{}
	calls   int
	root    *Account
	// unconfirmed is what may be spent without a confirmation.
	unconfirmed api.Money
	// unconfirmedCalls counts the calls that cannot be made without one.
	unconfirmedCalls int
}

// Account is what one agent may spend, with all below it.
type Account struct {
	budget                 *Budget
	parent                 *Account
	limit, spent, reserved api.Money
}

// New returns the first agent's account. The run has made that many calls before, for so much.
func New(limits api.RLMLimits, confirmAbove api.Money, calls int, spent api.Money) *Account {
	b := &Budget{limits: limits, changed: make(chan struct{}), calls: calls, unconfirmed: confirmAbove}
	b.root = &Account{budget: b, limit: limits.Budget, spent: spent}
	return b.root
}

// Child opens an account below a. What it has spent before is in those above already.
func (a *Account) Child(limit, spent api.Money) *Account {
	return &Account{budget: a.budget, parent: a, limit: min(limit, a.budget.limits.CallBudget), spent: spent}
}

// Confirm lets the run spend all of its budget.
func (a *Account) Confirm() {
	b := a.budget
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.unconfirmed = api.MaxMoney
	b.notifyChanged()
}

// NeedsConfirmation reports whether a call is waiting for Confirm.
func (a *Account) NeedsConfirmation() bool {
	a.budget.mutex.Lock()
	defer a.budget.mutex.Unlock()
	return a.budget.unconfirmedCalls > 0
}

func (b *Budget) notifyChanged() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// Reserve counts a call and sets money aside for it. The caller must settle it, with what it did cost.
func (a *Account) Reserve(ctx context.Context, most api.Money) (settle func(cost api.Money), err error) {
	var isUnconfirmed bool
	defer func() {
		a.budget.mutex.Lock()
		defer a.budget.mutex.Unlock()
		if isUnconfirmed {
			a.budget.unconfirmedCalls--
		}
	}()
	for {
		changed, err := a.try(most, &isUnconfirmed)
		if err != nil {
			return nil, err
		} else if changed == nil {
			return func(cost api.Money) { a.settle(most, cost) }, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// try returns a channel if it is worth trying again once that is closed.
func (a *Account) try(most api.Money, isUnconfirmed *bool) (<-chan struct{}, error) {
	b := a.budget
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch {
	case b.calls >= b.limits.MaxCalls:
		return nil, api.FieldErrorf(api.CodeOverQuota, "max_calls", "the run has made its %d model calls", b.limits.MaxCalls)
	case most > b.limits.CallBudget:
		return nil, api.FieldErrorf(api.CodeOverBudget, "call_budget", "this call could cost $%s, and one may cost $%s", most, b.limits.CallBudget)
	}
	fits := b.root.spent+b.root.reserved+most <= b.unconfirmed
	for account := a; account != nil; account = account.parent {
		if account.spent+most > account.limit {
			return nil, account.refusal(most)
		}
		fits = fits && account.spent+account.reserved+most <= account.limit
	}
	if !fits {
		if b.root.spent+most > b.unconfirmed && !*isUnconfirmed {
			*isUnconfirmed = true
			b.unconfirmedCalls++
		}
		return b.changed, nil
	}
	b.calls++
	for account := a; account != nil; account = account.parent {
		account.reserved += most
	}
	return nil, nil
}

func (a *Account) refusal(most api.Money) error {
	field, owner := "call_budget", "the agent"
	if a.parent == nil {
		field, owner = "budget", "the run"
	}
	return api.FieldErrorf(api.CodeOverBudget, field, "%s has spent $%s of its $%s, and the next call could cost $%s", owner, a.spent, a.limit, most)
}

func (a *Account) settle(reserved, cost api.Money) {
	a.budget.mutex.Lock()
	defer a.budget.mutex.Unlock()
	for account := a; account != nil; account = account.parent {
		account.reserved, account.spent = account.reserved-reserved, account.spent+cost
	}
	a.budget.notifyChanged()
}
