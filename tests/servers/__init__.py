"""Tests against real servers: llama.cpp, and a proxy that speaks Gemini's protocol."""
