// Package modeltest is a scripted server of OpenAI's Chat Completions and Anthropic's Messages, for
// tests and benchmarks. It refuses what those refuse, and understands nothing.
package modeltest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
)

// Key is the one that it accepts.
const Key = "sk-scripted-0123456789"

// Request is a call as the server has read it.
type Request struct {
	Model, System string
	// Turns are the user's and the model's by turns.
	Turns     []string
	MaxTokens int
}

// Question is what an agent was asked, or the prompt of an llm_query.
func (r Request) Question() string {
	if _, question, found := strings.Cut(r.Turns[0], "\n\nQuestion: "); found && r.IsAgent() {
		return question
	}
	return r.Turns[0]
}

// IsAgent reports whether the call is an agent's turn.
func (r Request) IsAgent() bool { return r.System != "" }

// Turn counts from 1.
func (r Request) Turn() int { return len(r.Turns)/2 + 1 }

// Last is the user's last message.
func (r Request) Last() string { return r.Turns[len(r.Turns)-1] }

// Reply is what the server answers. With a Status it is an error, whose message is Text.
type Reply struct {
	Text   string
	Status int
	// InputTokens and OutputTokens are a quarter of the bytes unless they are set.
	InputTokens, OutputTokens int
}

// Code is a reply of one block.
func Code(code string) Reply { return Reply{Text: "```repl\n" + code + "\n```"} }

// Finish is a reply that runs code, and answers with the value of an expression.
func Finish(code, expression string) Reply {
	return Code(code + "\nanswer['content'] = " + expression + "\nanswer['ready'] = True")
}

// Script answers a call. Its context ends if the caller hangs up.
type Script func(context.Context, Request) Reply

// Server listens on loopback. Its URL is the one for Anthropic, and with "/v1" the one for OpenAI.
type Server struct {
	*httptest.Server
	script Script

	mutex    sync.Mutex
	requests []Request
}

// Start serves until Close.
func Start(script Script) *Server {
	s, mux := &Server{script: script}, http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, hasKey(r), false)
	})
	mux.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, hasKey(r) && r.Header.Get("Anthropic-Version") != "", true)
	})
	s.Server = httptest.NewServer(mux)
	return s
}

func hasKey(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer "+Key }

// Requests lists the calls that have reached the script.
func (s *Server) Requests() []Request {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.requests)
}

// content is a string, or a list of blocks of text.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	var blocks []struct{ Text string }
	if json.Unmarshal(data, &blocks) != nil {
		return json.Unmarshal(data, (*string)(c))
	}
	for _, block := range blocks {
		*c += content(block.Text)
	}
	return nil
}

func read(r *http.Request, isAnthropic bool) (Request, error) {
	var body struct {
		Model     string
		System    content
		MaxTokens int `json:"max_tokens"`
		Messages  []struct {
			Role    string
			Content content
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return Request{}, err
	}
	request := Request{Model: body.Model, System: string(body.System), MaxTokens: body.MaxTokens}
	for index, message := range body.Messages {
		switch role := []string{"user", "assistant"}[len(request.Turns)%2]; {
		case index == 0 && message.Role == "system" && !isAnthropic:
			request.System = string(message.Content)
		case message.Role != role || strings.TrimSpace(string(message.Content)) == "":
			return request, fmt.Errorf("message %d must be the %s's, and have text", index, role)
		default:
			request.Turns = append(request.Turns, string(message.Content))
		}
	}
	if len(request.Turns)%2 == 0 || request.Model == "" || request.MaxTokens < 1 {
		return request, fmt.Errorf("%s needs a model, max_tokens and a last message of the user's", r.URL.Path)
	}
	return request, nil
}

type object = map[string]any

func (s *Server) serve(w http.ResponseWriter, r *http.Request, admitted, isAnthropic bool) {
	var reply Reply
	request, err := read(r, isAnthropic)
	switch {
	case !admitted:
		reply = Reply{Status: http.StatusUnauthorized, Text: "incorrect key: " + r.Header.Get("Authorization")}
	case err != nil:
		reply = Reply{Status: http.StatusBadRequest, Text: err.Error()}
	default:
		s.mutex.Lock()
		s.requests = append(s.requests, request)
		s.mutex.Unlock()
		reply = s.script(r.Context(), request)
	}
	if reply.InputTokens == 0 {
		reply.InputTokens, reply.OutputTokens = len(request.System+strings.Join(request.Turns, ""))/4+1, len(reply.Text)/4+1
	}
	w.Header().Set("Content-Type", "application/json")
	answer := object{
		"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": request.Model,
		"choices": []object{{"index": 0, "finish_reason": "stop", "message": object{"role": "assistant", "content": reply.Text}}},
		"usage":   object{"prompt_tokens": reply.InputTokens, "completion_tokens": reply.OutputTokens, "total_tokens": reply.InputTokens + reply.OutputTokens},
	}
	if reply.Status != 0 {
		w.Header().Set("Retry-After-Ms", "1")
		w.WriteHeader(reply.Status)
		answer = object{"type": "error", "error": object{"type": "api_error", "message": reply.Text}}
	} else if isAnthropic {
		answer = object{
			"id": "msg_1", "type": "message", "role": "assistant", "model": request.Model, "stop_reason": "end_turn",
			"content": []object{{"type": "text", "text": reply.Text}},
			"usage":   object{"input_tokens": reply.InputTokens, "output_tokens": reply.OutputTokens},
		}
	}
	_ = json.NewEncoder(w).Encode(answer)
}
