package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"godel.dev/godel/pkg/api"
)

func quotaHeader() []string {
	return []string{"SANDBOXES", "QUEUED", "CPU", "MEMORY", "DISK", "BUDGET"}
}

func quotaCells(caps api.Caps, standing api.Standing) []string {
	var budget string
	if caps.Budget != 0 {
		budget = "$" + caps.Budget.String()
	}
	if standing.BudgetExhausted {
		budget = strings.TrimSpace(budget + " (spent)")
	}
	return []string{
		outOf(standing.Sandboxes, caps.MaxSandboxes), strconv.Itoa(standing.Queued), outOf(standing.CPU, caps.MaxCPU),
		outOf(standing.Memory, caps.MaxMemory), outOf(standing.Disk, caps.MaxDisk), budget,
	}
}

func outOf[T ~int | ~int64](used, most T) string {
	if most == 0 {
		return fmt.Sprint(used)
	}
	return fmt.Sprintf("%v/%v", used, most)
}

func describeStanding(caps api.Caps, standing api.Standing) (rows [][]string) {
	cells := quotaCells(caps, standing)
	cells[len(cells)-1] = cmp.Or(cells[len(cells)-1], api.Unlimited)
	for index, title := range quotaHeader() {
		rows = append(rows, []string{strings.ToLower(title), cells[index]})
	}
	if standing.BudgetWarning != "" {
		rows = append(rows, []string{"warning", standing.BudgetWarning})
	}
	return rows
}

func describeCaps(caps api.Caps) string {
	var parts []string
	add := func(set bool, format string, amount any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, amount))
		}
	}
	add(caps.MaxSandboxes != 0, "sandboxes %v", caps.MaxSandboxes)
	add(caps.MaxCPU != 0, "cpu %v", caps.MaxCPU)
	add(caps.MaxMemory != 0, "memory %v", caps.MaxMemory)
	add(caps.MaxDisk != 0, "disk %v", caps.MaxDisk)
	add(caps.Budget != 0, "budget $%v", caps.Budget)
	return cmp.Or(strings.Join(parts, ", "), api.Unlimited)
}
