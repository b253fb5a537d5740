/* TORCH_LIBRARY and custom autograd functions. */
#include "runtime.h"

using kiln::ask;

c10::OperatorHandle c10::Dispatcher::findSchemaOrThrow(const char *name, const char *overload) const {
    return {ask(BRIDGE(find_operator), name, overload)};
}

namespace torch {

Library::Library(const char *space, DispatchKey key) : python_(ask(BRIDGE(Library), space)), key_(key) {}

Library &Library::def(const std::string &schema, std::initializer_list<Tag> tags) {
    const py::list names;
    for (const Tag &each : tags)
        names.append(each.name);
    return python_.attr("define")(schema, names), *this;
}

Library &Library::def(const std::string &name_or_schema, const CppFunction &kernel) {
    const size_t open = name_or_schema.find('(');
    return def(open == std::string::npos ? name_or_schema + kernel.schema : name_or_schema)
        .impl(name_or_schema.substr(0, open), kernel);
}

Library &Library::impl(const std::string &name, const CppFunction &kernel) {
    py::detail::Overload overload = kernel.overload;
    overload.leniency = py::detail::FROM_DISPATCHER;
    python_.attr("implement")(name, kernel.key.value_or(key_).name,
                              py::detail::new_function(name.c_str(), overload), overload.count);
    return *this;
}

RegisterOperators &RegisterOperators::op(const std::string &name, const CppFunction &kernel) {
    kiln::at_start(true, [=] { Library(name.substr(0, name.find(':')).c_str()).def(name, kernel); });
    return *this;
}

namespace autograd {

void increment_version(const Tensor &tensor) { ask(BRIDGE(increment_version), tensor); }

void AutogradContext::save_for_backward(const variable_list &tensors) {
    ask(BRIDGE(call_with_each), python.attr("save_for_backward"), tensors);
}
variable_list AutogradContext::get_saved_variables() const {
    return kiln::Value(python.attr("saved_tensors").get()).tensors();
}
void AutogradContext::mark_dirty(const variable_list &tensors) {
    ask(BRIDGE(call_with_each), python.attr("mark_dirty"), tensors);
}
void AutogradContext::mark_non_differentiable(const variable_list &tensors) {
    ask(BRIDGE(call_with_each), python.attr("mark_non_differentiable"), tensors);
}
void AutogradContext::set_materialize_grads(bool value) { python.attr("set_materialize_grads")(value); }
bool AutogradContext::needs_input_grad(size_t tensor_index) const {
    return python.attr("needs_input_grad")[tensor_positions.at(tensor_index)].cast<bool>();
}

variable_list apply_function(const std::type_info &type, const input_list &inputs,
                             const std::function<variable_list(AutogradContext *)> &forward,
                             variable_list (*backward)(AutogradContext *, variable_list)) {
    const auto context = std::make_shared<AutogradContext>();
    for (size_t i = 0; i < inputs.size(); i++)
        if (inputs[i])
            context->tensor_positions.push_back(i + 2); /* after the two callbacks */
    const py::cpp_function run_forward(
        [&](py::handle python) { return context->python = python, forward(context.get()); });
    const py::cpp_function run_backward([=](py::handle gradients) {
        return backward(context.get(), kiln::Value(py::object(gradients)).tensors());
    });
    return kiln::Value(
               BRIDGE(apply_function)(kiln::demangled(type.name()), run_forward, run_backward, inputs))
        .tensors();
}

}
}
