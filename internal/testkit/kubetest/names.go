//go:build linux

package kubetest

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// serveNames stands in for the cluster's DNS. It knows the pods of StatefulSets, and takes a Service
// for the pods of the component that has its name.
func serveNames(ctx context.Context, pods cache.SharedInformer) error {
	socket, err := net.ListenPacket("udp4", NodeIP+":53")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(packet[:size]) == nil && len(query.Questions) == 1 {
				if reply, err := answer(query, pods).Pack(); err == nil {
					_, _ = socket.WriteTo(reply, from)
				}
			}
		}
	}()
	return nil
}

func answer(query dnsmessage.Message, pods cache.SharedInformer) *dnsmessage.Message {
	question := query.Questions[0]
	reply := &dnsmessage.Message{
		Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RCode: dnsmessage.RCodeNameError}, Questions: query.Questions,
	}
	for _, object := range pods.GetStore().List() {
		pod := object.(*corev1.Pod)
		address, err := netip.ParseAddr(pod.Status.PodIP)
		name, _ := strings.CutSuffix(question.Name.String(), "."+pod.Namespace+".svc.cluster.local.")
		if err != nil || (name != pod.Spec.Hostname+"."+pod.Spec.Subdomain && name != pod.Labels["app.kubernetes.io/component"]) {
			continue
		}
		if reply.RCode = dnsmessage.RCodeSuccess; question.Type == dnsmessage.TypeA {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}, Body: &dnsmessage.AResource{A: address.As4()},
			}}
		}
	}
	return reply
}
