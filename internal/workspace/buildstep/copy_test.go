package buildstep

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACopyFromAnImageKeepsLinksAndFollowsThoseOfItsDestination(t *testing.T) {
	dir := t.TempDir()
	sh := func(script string) string {
		output, err := exec.Command("sh", "-ec", "cd \"$0\"; "+script, dir).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return strings.Join(strings.Fields(string(output)), " ")
	}
	sh(`mkdir -p from/bin to/usr; echo one > from/bin/a; ln from/bin/a from/b; ln -s nowhere from/link; touch -t 200101010000 from/b old
		ln -s usr/bin to/bin; echo kept > kept; ln -s ../kept to/b`)
	var archive bytes.Buffer
	require.NoError(t, image().pack(Selection{Patterns: []string{dir + "/from"}}, &archive))
	require.NoError(t, (&Copy{Destination: dir + "/to"}).perform(bytes.NewReader(archive.Bytes())))
	assert.Equal(t, "one kept usr/bin nowhere", sh("test to/b -ef to/usr/bin/a -a ! to/b -nt old; cat to/b kept; readlink to/bin; readlink to/link"))

	require.NoError(t, os.MkdirAll(dir+"/other/b", 0o755))
	assert.ErrorContains(t, (&Copy{Destination: dir + "/other"}).perform(&archive), "cannot be replaced by a file")
}
