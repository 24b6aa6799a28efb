package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/wire/guestwire"
)

// The ways in which fetch reaches a server.
const (
	byConnect     = "CONNECT"
	byHTTPProxy   = "HTTP"
	transparently = "Transparent"
)

// fetch is the benchmarks' client, inside and outside a sandbox. It gets so many bytes so many
// times, each on a new connection, and prints the median time in nanoseconds.
func fetch(arguments []string) {
	way, address, size := arguments[0], arguments[1], arguments[2]
	times, _ := strconv.Atoi(arguments[3])
	buffer := make([]byte, 256<<10)
	var took []time.Duration
	for range times {
		began := time.Now()
		if err := fetchOnce(way, address, size, buffer); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	fmt.Println(took[len(took)/2].Nanoseconds())
}

func fetchOnce(way, address, size string, buffer []byte) error {
	first, path := guestwire.ProxyAddress, "/bytes/"+size
	if way == transparently {
		first = address
	}
	conn, err := net.Dial("tcp", first)
	if err != nil {
		return err
	}
	defer conn.Close()
	switch way {
	case byConnect:
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\n\r\n", address)
		if _, err := bufio.NewReader(conn).ReadString('\n'); err != nil {
			return err
		}
	case byHTTPProxy:
		path = "http://" + address + path
	}
	fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, buffer)
	if want, _ := strconv.ParseInt(size, 10, 64); err == nil && (got < want || got > want+200) {
		return fmt.Errorf("got %d bytes for %d", got, want)
	}
	return err
}

// compare runs fetch on the host's loopback and in a sandbox, turn about.
func compare(b *testing.B, size, times int, report func(b *testing.B, direct, proxied time.Duration)) {
	program := publicCopy(b)
	for _, carrier := range []string{"Local", "Remote"} {
		for _, way := range []string{byConnect, transparently, byHTTPProxy} {
			b.Run(carrier+"/"+way, func(b *testing.B) {
				n := newNode(b, carrier == "Remote")
				n.workspace.Mounts = []string{program + ":/mnt/client"}
				box := n.spawn(allow("internet"), n.hooks())
				var direct, proxied []time.Duration
				for b.Loop() {
					output, err := exec.Command(program, "fetch", transparently, n.ports[80], strconv.Itoa(size), strconv.Itoa(times)).Output()
					require.NoError(b, err)
					direct = append(direct, time.Duration(number(b, string(output))))
					proxied = append(proxied, time.Duration(number(b, box.sh(fmt.Sprint("/mnt/client fetch ", way, " a.example.test:80 ", size, " ", times)))))
				}
				slices.Sort(direct)
				slices.Sort(proxied)
				report(b, direct[len(direct)/2], proxied[len(proxied)/2])
				var memory runtime.MemStats
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapSys)/(1<<20), "driver-heap-MiB")
				b.ReportMetric(float64(number(b, box.sh("awk '/^VmHWM/ {print $2}' /proc/1/status")))/1024, "guest-peak-MiB")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func number(b *testing.B, text string) int64 {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	require.NoError(b, err)
	return count
}

func BenchmarkDownload(b *testing.B) {
	const size = 1 << 30
	compare(b, size, 1, func(b *testing.B, direct, proxied time.Duration) {
		b.ReportMetric(size/1e6/proxied.Seconds(), "MB/s")
		b.ReportMetric(100*direct.Seconds()/proxied.Seconds(), "%-of-direct")
	})
}

func BenchmarkNewConnection(b *testing.B) {
	compare(b, 1, 200, func(b *testing.B, direct, proxied time.Duration) {
		b.ReportMetric((proxied-direct).Seconds()*1e3, "ms-more")
	})
}
