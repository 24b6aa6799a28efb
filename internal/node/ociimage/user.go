package ociimage

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// User is who an image's commands run as. Name and Home are "" if its /etc/passwd has no entry.
type User struct {
	UID, GID   int
	Name, Home string
}

// resolveUser reads a USER setting, which is user[:group] with a name or a number for each.
func resolveUser(setting string, read func(name string) (string, error)) (User, error) {
	userPart, groupPart, _ := strings.Cut(setting, ":")
	userPart = cmp.Or(userPart, "0")
	passwd, err := read("/etc/passwd")
	if err != nil {
		return User{}, err
	}
	var user User
	var known bool
	const nameField, idField, groupField, homeField = 0, 2, 3, 5
	user.UID, known = parseID(userPart)
	key := nameField
	if known {
		key, userPart = idField, strconv.Itoa(user.UID)
	}
	if entry := findEntry(passwd, key, userPart, homeField); entry != nil {
		var hasUID, hasGID bool
		user.UID, hasUID = parseID(entry[idField])
		user.GID, hasGID = parseID(entry[groupField])
		user.Name, user.Home, known = entry[nameField], entry[homeField], hasUID && hasGID
	} else if userPart == "root" {
		known = true
	}
	if !known {
		return User{}, fmt.Errorf("its USER is %q, whom its /etc/passwd does not have", setting)
	}
	if groupPart == "" {
		return user, nil
	}
	if user.GID, known = parseID(groupPart); known {
		return user, nil
	}
	groups, err := read("/etc/group")
	if err != nil {
		return User{}, err
	}
	if entry := findEntry(groups, nameField, groupPart, idField); entry != nil {
		user.GID, known = parseID(entry[idField])
	}
	if !known && groupPart != "root" {
		return User{}, fmt.Errorf("its USER is %q, whose group its /etc/group does not have", setting)
	}
	return user, nil
}

func parseID(text string) (int, bool) {
	if id, err := strconv.ParseUint(text, 10, 31); err == nil {
		return int(id), true
	}
	return 0, false
}

// findEntry returns the fields of the first line that has value as its field key, and a field last.
func findEntry(table string, key int, value string, last int) []string {
	for line := range strings.Lines(table) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > last && fields[key] == value {
			return fields
		}
	}
	return nil
}
