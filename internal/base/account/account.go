// Package account reads a sandbox's /etc/passwd and /etc/group. Package os/user would read the host's, or
// need the C library of the image.
package account

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// User is who a command runs as. Name, Home and Shell are "" if /etc/passwd has no entry.
type User struct {
	UID, GID          int
	Name, Home, Shell string
	// Groups are those that list the user as a member.
	Groups []uint32
}

// Tables are the contents of /etc/passwd and /etc/group.
type Tables struct{ Passwd, Group string }

// Local reads this machine's. One that is missing, or is no plain file, is empty.
func Local() Tables { return Tables{readPlain("/etc/passwd"), readPlain("/etc/group")} }

func readPlain(name string) string {
	const maxSize = 4 << 20
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxSize))
	return string(content)
}

const nameField, idField, groupField, membersField, homeField, shellField = 0, 2, 3, 3, 5, 6

// Resolve reads user[:group], with a name or a number for each, as Docker does. An empty user is root.
func (t Tables) Resolve(setting string) (User, error) {
	userPart, groupPart, _ := strings.Cut(setting, ":")
	user, known := t.user(cmp.Or(userPart, "0"))
	if !known {
		return User{}, fmt.Errorf("/etc/passwd has no user %.80q", userPart)
	}
	for line := range strings.Lines(t.Group) {
		if fields := split(line); user.Name != "" && len(fields) > membersField && slices.Contains(strings.Split(fields[membersField], ","), user.Name) {
			if id, ok := parseID(fields[idField]); ok {
				user.Groups = append(user.Groups, uint32(id))
			}
		}
	}
	if groupPart == "" {
		return user, nil
	}
	if user.GID, known = parseID(groupPart); !known {
		if entry := find(t.Group, nameField, groupPart, idField); entry != nil {
			user.GID, known = parseID(entry[idField])
		}
	}
	if !known && groupPart != "root" {
		return User{}, fmt.Errorf("/etc/group has no group %.80q", groupPart)
	}
	return user, nil
}

func (t Tables) user(name string) (user User, known bool) {
	key := nameField
	if user.UID, known = parseID(name); known {
		key, name = idField, strconv.Itoa(user.UID)
	}
	entry := find(t.Passwd, key, name, homeField)
	if entry == nil {
		return user, known || name == "root"
	}
	var hasUID, hasGID bool
	user.UID, hasUID = parseID(entry[idField])
	user.GID, hasGID = parseID(entry[groupField])
	user.Name, user.Home, user.Shell = entry[nameField], entry[homeField], append(entry, "")[shellField]
	return user, hasUID && hasGID
}

// Variables are those that name the user to programs.
func (u User) Variables() map[string]string {
	name := cmp.Or(u.Name, strconv.Itoa(u.UID))
	return map[string]string{"HOME": cmp.Or(u.Home, "/"), "USER": name, "LOGNAME": name}
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(id), true
}

func split(line string) []string { return strings.Split(strings.TrimSpace(line), ":") }

// find returns the fields of the first line that has value as its field key, and a field last.
func find(table string, key int, value string, last int) []string {
	for line := range strings.Lines(table) {
		if fields := split(line); len(fields) > last && fields[key] == value && !strings.Contains(line, "\x00") {
			return fields
		}
	}
	return nil
}
